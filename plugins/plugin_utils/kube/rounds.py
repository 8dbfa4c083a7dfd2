"""When one host may use what another has read from the cluster.

Under the strategy linear, no host begins a task until all of its batch have ended the one before. Whatever is
read in such a round is therefore newer than all that the play has done to any of its hosts.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from ..framework import run_memory
from ..framework.task import Task
from .client.api import Cluster, Object

# The tasks that this process, which stands for one host, has joined a round of.
_JOINED: set[str] = set()


@dataclass(frozen=True)
class Round:
    """One task, for one batch of hosts."""

    name: str
    hosts: int


def join(task: Task) -> Round | None:
    """None where the host has to read for itself."""
    batch = task.variables.get("ansible_play_batch") or []
    # A retry and a loop's next item follow this host's own work. A trial does no work.
    again = task.id in _JOINED and not task.is_trial
    _JOINED.add(task.id)
    # Past its plan, an upgrade changes the node and reads about it in one task.
    in_one_task = task.operation.kind == "upgrade" and not task.operation.will_drain
    if again or in_one_task or len(batch) < 2 or not task.runner.in_step:
        return None
    # A host that fails leaves the batch, but the last cannot do so before all have begun.
    return Round(f"{task.id} {batch[-1]}", len(batch))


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
