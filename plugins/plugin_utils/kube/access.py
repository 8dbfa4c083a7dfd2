"""Which credentials a task uses: the controller's own, or the admin kubeconfig of a server."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from ansible.errors import AnsibleConnectionFailure

from ...module_utils.base.errors import GpunodeError
from ...module_utils.lifecycle import facts as node_facts
from ..framework import run_memory
from ..framework.task import Task
from .client import remote_kubeconfig
from .client.api import Cluster
from .client.kubeconfig import Kubeconfig, controller_has_kubeconfig

HOST_VARIABLE = "gpunode_kubeconfig_host"


def joined(task: Task) -> bool:
    """False only where the facts say so."""
    facts = task.state.facts
    return facts.kubelet.joined if facts and facts.kubelet else True


def named_host(task: Task) -> str | None:
    name = task.values_of([HOST_VARIABLE]).get(HOST_VARIABLE)
    return str(name) if name else None


def connect(task: Task, kubeconfig: Kubeconfig, context: str | None) -> Cluster:
    """Load the credentials. Nothing is sent to the API server yet."""
    host = None if kubeconfig else named_host(task) or _itself(task)
    return Cluster(kubeconfig, context) if host is None else through(task, host, context)


def through(task: Task, host: str, context: str | None = None) -> Cluster:
    """The cluster as the admin kubeconfig of that server reaches it."""
    found = _borrow(task, host)
    config = remote_kubeconfig.adapt(found["text"], f"{found['path']} on {host}", context, found["address"])
    return Cluster(config, config["current-context"], host)


def is_server(task: Task) -> bool:
    facts = task.state.facts
    return bool(facts and facts.kubelet and facts.kubelet.admin_kubeconfig)


def _itself(task: Task) -> str | None:
    borrows = is_server(task) and not controller_has_kubeconfig()
    return task.host if borrows else None


def _borrow(task: Task, host: str) -> dict[str, Any]:
    """The first task of a play that is connected to the host reads the file for all the others."""
    connected = task.runner.connected_host == host
    with run_memory.entry("kubeconfig", host) as found:
        # All hosts of a task share a failure too, or each would wait for the same timeout in turn.
        occasion = task.id if "error" in found else task.play_id
        if connected and found.get("occasion") != occasion:
            found.clear()
            try:
                found.update(_read(task), occasion=task.play_id)
            except GpunodeError as error:
                found.update(error=str(error), occasion=task.id)
            except AnsibleConnectionFailure:
                # Its own text is censored, like all that this connection says.
                problem = f"Ansible cannot connect to it. `ansible {host} -m ping` says why."
                found.update(error=problem, occasion=task.id)
    if "error" in found:
        raise GpunodeError(f"The admin kubeconfig cannot be read from {host}. {found['error']}")
    if not found:
        raise GpunodeError(
            f"The kubeconfig of {host}, the {HOST_VARIABLE}, has not been read in this run. Apply the role "
            "gpunode.k8s.preflight first."
        )
    return found


def _read(task: Task) -> dict[str, Any]:
    path, text = task.node.alone.unlogged.read(node_facts.admin_kubeconfig)
    return {"path": str(path), "text": text, "address": task.runner.address}


def check_variables(values: Mapping[str, Any], inventory: Collection[str]) -> None:
    """Ansible would delegate to any name, and try it in the DNS."""
    host = values.get(HOST_VARIABLE)
    if host and values.get("gpunode_kubeconfig"):
        raise GpunodeError(f"Both gpunode_kubeconfig and {HOST_VARIABLE} are set. Remove one of them.")
    if host and host not in inventory:
        raise GpunodeError(
            f"{HOST_VARIABLE} is {host}, and the inventory has no such host. Add the server to the "
            "inventory, in any group, and give its name there."
        )
