"""A host's turn to be out of service: it waits for a slot, and keeps that until it is healthy again."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ....module_utils.base.errors import GpunodeError
from ....module_utils.runtime.rollout import RESTART_FAILED
from ...framework.task import Task
from .. import access, host
from ..client.api import Cluster, Node
from . import health, limit, slots
from .slots import NodeKind

_TIMEOUT = "gpunode_reboot_timeout"
_RECOVERY_SECONDS = 600


def kind_of(task: Task) -> NodeKind:
    """A node counts as busy unless the cluster says otherwise."""
    facts = task.state.facts
    if not facts:
        return NodeKind.BUSY
    if not (facts.kubelet and access.joined(task)):
        return NodeKind.UNJOINED
    if access.is_server(task):
        return NodeKind.SERVER
    with suppress(GpunodeError):
        cluster, node = host.locate(task, patience=0)
        if any(f"node-role.kubernetes.io/{role}" in node.labels for role in ("control-plane", "etcd")):
            return NodeKind.SERVER
        if not health.has_workloads(cluster, node.name):
            return NodeKind.EMPTY
    return NodeKind.BUSY


def recovery_seconds(task: Task) -> int:
    return min(_RECOVERY_SECONDS, int(task.values_of([_TIMEOUT]).get(_TIMEOUT, _RECOVERY_SECONDS)))


@contextmanager
def take(task: Task, kind: NodeKind) -> Iterator[slots.Slot]:
    """The turn of a server lasts until its own API server answers again."""
    hosts = len(task.variables.get("ansible_play_hosts_all") or ())
    most = limit.count(task.values_of([limit.VARIABLE]).get(limit.VARIABLE, 1), hosts)
    name = task.host
    if kind is NodeKind.EMPTY:
        with slots.hold(name, kind, most, task.node.renew_lock) as slot:
            # It may have waited for a server, and got that one's pods.
            if (kind := kind_of(task)) is NodeKind.EMPTY:
                yield slot
                return
    with slots.hold(name, kind, most, task.node.renew_lock) as slot:
        own_api = _own_api(task) if kind is NodeKind.SERVER else None
        yield slot
        if own_api:
            own_api.wait(recovery_seconds(task), task.node.renew_lock)


def _own_api(task: Task) -> health.Health | None:
    """The play's kubeconfig may lead to another server. A read through this one needs its etcd member too."""
    with suppress(GpunodeError):
        cluster = access.through(task, task.host)
        name = task.values_of(["gpunode_node_name"]).get("gpunode_node_name")
        return health.Health(cluster, host.find_node(task, cluster, name, 0).name, ready=False)
    return None


@contextmanager
def restarting(task: Task, restarts: bool) -> Iterator[None]:
    """Wraps a restart of the node's runtime. That needs no drain, and so no cluster."""
    if not restarts or task.check_mode:
        yield
        return
    kind = kind_of(task)
    with take(task, kind) as slot:
        found = _locate(task) if kind is not NodeKind.UNJOINED and task.state.facts else None
        before = health.Health.read(*found) if found else None
        slot.disrupted = True
        try:
            yield
        except GpunodeError as error:
            # Any other is a refusal, which comes before the restart.
            slot.disrupted = RESTART_FAILED in str(error)
            raise
        if before:
            before.wait(recovery_seconds(task), task.node.renew_lock)


def _locate(task: Task) -> tuple[Cluster, Node] | None:
    with suppress(GpunodeError):
        return host.locate(task, patience=0)
    return None
