"""A semaphore over the hosts of one Ansible run, which limits how many nodes are out of service at once.

A slot is taken and given back within one task. So whoever holds one has a fork, and waiting cannot deadlock.
"""

from __future__ import annotations

import fcntl
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum
from math import inf
from pathlib import Path

from ansible import constants

from ....module_utils.base.errors import GpunodeError
from ....module_utils.base.words import some
from ..waiting import until
from .limit import VARIABLE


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

    until(taken, inf)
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
