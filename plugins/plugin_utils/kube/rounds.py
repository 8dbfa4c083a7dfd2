"""When one host may use what another has read from the cluster.

Under the strategy linear, no host begins a task until all of its batch have ended the one before. Whatever is
read in such a round is therefore newer than all that the play has done to any of its hosts.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from ansible.playbook.handler import Handler

from ..framework import run_memory
from ..framework.action import ControllerAction
from .client.api import Cluster, Object

_IN_STEP = ("linear", "ansible.builtin.linear")
# The tasks that this process, which stands for one host, has joined a round of.
_JOINED: set[str] = set()


@dataclass(frozen=True)
class Round:
    """One task, for one batch of hosts."""

    name: str
    hosts: int


def join(action: ControllerAction) -> Round | None:
    """None where the host has to read for itself."""
    task, batch = action._task, action.task_vars.get("ansible_play_batch") or []
    # A retry and a loop's next item follow this host's own work, and a handler has a round at each flush.
    again = task._uuid in _JOINED or isinstance(task, Handler)
    _JOINED.add(task._uuid)
    if again or len(batch) < 2 or task.get_play().strategy not in _IN_STEP:
        return None
    # A host that fails leaves the batch, but the last cannot do so before all have begun.
    return Round(f"{task._uuid} {batch[-1]}", len(batch))


@contextmanager
def entry(shared: Round | None, *key: object) -> Iterator[dict[str, Any]]:
    """As memory.entry, but each round finds it empty, and so does a host without a round."""
    if shared is None:
        yield {}
        return
    with run_memory.entry("round", *key) as found:
        if found.get("round") != shared.name:
            found.update(round=shared.name, value={})
        yield found["value"]


def get(shared: Round | None, cluster: Cluster, kind: str, name: str) -> Object | None:
    """An object that the round does not change."""
    with entry(shared, cluster.identity, kind, name) as known:
        if not known:
            # If this fails, the others ask side by side, and do not each wait for a timeout in turn.
            known["asked"] = True
            known["object"] = cluster.get(kind, name)
    found: Object | None = known["object"] if "object" in known else cluster.get(kind, name)
    return found
