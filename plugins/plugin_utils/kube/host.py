"""What the host that a task runs for is known by."""

from __future__ import annotations

from functools import partial
from typing import Any, Callable

from ..framework.action import ControllerAction
from . import access, listing, lookup
from .client.api import Cluster, Node
from .rounds import Round

_ACCESS = ("gpunode_kubeconfig", "gpunode_kube_context", "gpunode_node_name")
_PATIENCE_SECONDS = 30


def describe(facts: dict[str, Any], task_vars: dict[str, Any], template: Callable[[Any], Any]) -> lookup.Host:
    """From the facts of node_facts, which may be empty, and the inventory."""
    identity, kubelet = facts.get("identity", {}), facts.get("kubelet") or {}
    names = [
        kubelet.get("node_name"),
        identity.get("hostname"),
        task_vars["inventory_hostname"],
        template(task_vars.get("ansible_host")),
    ]
    return lookup.Host(
        names=tuple(dict.fromkeys(str(name).lower() for name in names if name)),
        machine_id=identity.get("machine_id", ""),
        boot_id=identity.get("boot_id", ""),
    )


def finder(action: ControllerAction, name: str | None, facts: Callable[[], dict[str, Any]]) -> partial[Node]:
    """The search for the Node of that name, or else for that of the task's host."""
    if name:
        return partial(lookup.by_name, name=name)
    return partial(lookup.by_host, host=describe(facts(), action.task_vars, action._templar.template))


def find_node(
    action: ControllerAction, cluster: Cluster, name: str | None, timeout: float, shared: Round | None = None
) -> Node:
    """The Node of that name, or else the one that stands for the task's host.

    With `shared`, the reading may be from any time since the task's first host began.
    """
    find = finder(action, name, partial(access.facts_of, action))
    return listing.search(shared, cluster, find) or lookup.patiently(partial(find, cluster), timeout)


def locate(
    action: ControllerAction, shared: Round | None = None, patience: float = _PATIENCE_SECONDS
) -> tuple[Cluster, Node]:
    """The host's cluster and Node, going by its variables."""
    kubeconfig, context, name = map(action.values_of(_ACCESS).get, _ACCESS)
    cluster = access.connect(action, kubeconfig, context)
    return cluster, find_node(action, cluster, name, 0 if action._task.check_mode else patience, shared)
