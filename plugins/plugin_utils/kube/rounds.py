"""Shares what one host has read from the cluster, above all the list of nodes, with the hosts of its round.

Under the strategy linear, no host begins a task until all of its batch have ended the one before. Whatever is
read in such a round is therefore newer than all that the play has done to any of its hosts.
The list is kept in a database in the run's directory, so that each host's process loads only its own node.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ansible import constants

from ...module_utils.base.errors import GpunodeError
from ..framework import run_memory
from ..framework.task import Task
from .client.api import NODES, Cluster, Node, Object
from .lookup import Nodes

# In a cluster with more nodes than this for each host of the batch, single reads cost the server less.
_MOST_NODES_PER_HOST = 10
_SCHEMA = """
    PRAGMA journal_mode = OFF;
    PRAGMA synchronous = OFF;
    CREATE TABLE nodes (name TEXT PRIMARY KEY, object TEXT);
    CREATE TABLE aliases (alias TEXT, name TEXT, PRIMARY KEY (alias, name));
"""


# A Python can be built without it. Each host then reads its own node.
with suppress(ImportError):
    import sqlite3


def search_nodes(shared: Round | None, cluster: Cluster, find: Callable[[Nodes], Node]) -> Node | None:
    """None where the round has no listing or it lacks the node, and the server has to be asked."""
    if shared is None or not sys.modules.get("sqlite3"):
        return None
    path = Path(constants.DEFAULT_LOCAL_TMP, f"gpunode-{cluster.identity}.nodes")
    with suppress(GpunodeError, OSError, sqlite3.Error):
        with entry(shared, "listing", cluster.identity) as state:
            # Only a second host shows that the others run the task too, and with these credentials.
            state["hosts"] = state.get("hosts", 0) + 1
            if state["hosts"] == 2 and cluster_size(cluster) <= _MOST_NODES_PER_HOST * shared.hosts:
                _write(cluster, path)
                state["complete"] = True
        if state.get("complete"):
            with closing(sqlite3.connect(path)) as database:
                return find(_Listing(cluster.server, database))
    return None


def cluster_size(cluster: Cluster) -> int:
    """The number of nodes, asked for once in a run."""
    with run_memory.entry("size", cluster.identity) as known:
        if not known:
            known["nodes"] = cluster.count(NODES)
        return int(known["nodes"])


def _write(cluster: Cluster, path: Path) -> None:
    path.unlink(missing_ok=True)
    with closing(sqlite3.connect(path)) as database:
        database.executescript(_SCHEMA)
        for found in cluster.items(NODES):
            # These are most of a Node's bytes.
            found["metadata"].pop("managedFields", None)
            (found.get("status") or {}).pop("images", None)
            node = Node.from_json(found)
            database.execute("INSERT INTO nodes VALUES (?, ?)", (node.name, json.dumps(found)))
            database.executemany(
                "INSERT INTO aliases VALUES (?, ?)", ((it, node.name) for it in node.aliases)
            )
        database.commit()


class _Listing:
    def __init__(self, server: str, database: sqlite3.Connection) -> None:
        self.server, self._database = server, database

    def node(self, name: str) -> Node | None:
        return next(iter(self._select("name = ?", [name])), None)

    def nodes_known_as(self, aliases: Collection[str]) -> list[Node]:
        marks = ", ".join("?" * len(aliases))
        return self._select(f"name IN (SELECT name FROM aliases WHERE alias IN ({marks}))", aliases)

    def _select(self, condition: str, values: Collection[str]) -> list[Node]:
        rows = self._database.execute(f"SELECT object FROM nodes WHERE {condition}", tuple(values))
        return [Node.from_json(json.loads(text)) for (text,) in rows]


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
