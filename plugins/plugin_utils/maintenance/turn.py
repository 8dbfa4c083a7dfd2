"""Gives a host its turn to be out of service: it waits for a slot, and keeps that until it is healthy again.

The slots are a semaphore over the hosts of one run. A slot is taken and given back within one task. So
whoever holds one has a fork, and waiting cannot deadlock.
"""

from __future__ import annotations

import fcntl
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from enum import Enum
from math import inf
from pathlib import Path

from ansible import constants

from ...module_utils.base.errors import GpunodeError
from ...module_utils.base.names import some
from ...module_utils.base.waiting import Deadline
from ...module_utils.runtime.rollout import RESTART_FAILED
from ..framework.task import Task
from ..kube import access, host
from ..kube.client.api import Cluster, Node
from ..settings.batch_limits import VARIABLE, count
from . import health


class NodeKind(str, Enum):
    SERVER = "server"
    """It runs the control plane. It goes alone, as the others may need its API."""
    BUSY = "busy"
    """It has workloads, or may have."""
    EMPTY = "empty"
    """It has joined a cluster, and has no workloads. It waits only for a server."""
    UNJOINED = "unjoined"


@dataclass
class Slot:
    disrupted: bool = False
    """Set this before the node leaves service. A failure from then on keeps the slot for the whole run."""


@contextmanager
def hold(host: str, kind: NodeKind, limit: int, while_waiting: Callable[[], None]) -> Iterator[Slot]:
    """Wait for the host's turn. Raises once failed nodes have used up the limit."""
    slot = Slot()
    with _shared() as state:
        has_its_turn = host in state["out"]
    if has_its_turn or kind is NodeKind.UNJOINED:
        yield slot
        return

    def taken() -> bool:
        while_waiting()
        return _take(host, kind, limit)

    Deadline(inf).wait_until(taken)
    try:
        yield slot
        slot.disrupted = False
    finally:
        with _shared() as state:
            del state["out"][host]
            if slot.disrupted:
                state["failed"][host] = kind.value


@contextmanager
def _shared() -> Iterator[dict[str, dict[str, str]]]:
    """The kind of each host that is `out` or has `failed`, in a locked file that ends with the run."""
    with Path(constants.DEFAULT_LOCAL_TMP, "gpunode-slots.json").open("a+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.seek(0)
        state = json.loads(file.read() or '{"out": {}, "failed": {}}')
        yield state
        file.truncate(0)
        json.dump(state, file)


def _take(host: str, kind: NodeKind, limit: int) -> bool:
    with _shared() as state:
        out = state["out"]
        # A node that failed may go again, as an upgrade's way back does.
        failed = {name: it for name, it in state["failed"].items() if name != host}
        if kind is not NodeKind.EMPTY and host not in state["failed"]:
            _check_failures(failed, kind, limit)
        busy = {name for name, it in out.items() if it == NodeKind.BUSY}
        full = kind is NodeKind.BUSY and bool(busy) and len(busy.union(failed)) >= limit
        if full or NodeKind.SERVER in out.values() or (kind is NodeKind.SERVER and out):
            return False
        out[host] = kind.value
        return True


def _check_failures(failed: dict[str, str], kind: NodeKind, limit: int) -> None:
    servers = sorted(name for name, it in failed.items() if it == NodeKind.SERVER)
    if kind is NodeKind.SERVER and servers:
        cause = f"the server {some(servers)} failed its restart, and servers go one at a time"
    elif len(failed) >= limit:
        cause = f"{some(sorted(failed))} failed while out of service, and {VARIABLE} allows {limit}"
    else:
        return
    raise GpunodeError(
        f"This node was not restarted, because {cause}. Fix that failure, and run the playbook again."
    )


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
def take(task: Task, kind: NodeKind) -> Iterator[Slot]:
    """The turn of a server lasts until its own API server answers again."""
    hosts = len(task.variables.get("ansible_play_hosts_all") or ())
    most = count(task.values_of([VARIABLE]).get(VARIABLE, 1), hosts)
    name = task.host
    if kind is NodeKind.EMPTY:
        with hold(name, kind, most, task.node.renew_lock) as slot:
            # It may have waited for a server, and got that one's pods.
            if (kind := kind_of(task)) is NodeKind.EMPTY:
                yield slot
                return
    with hold(name, kind, most, task.node.renew_lock) as slot:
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
