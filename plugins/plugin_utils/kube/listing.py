"""One list of a cluster's nodes for all the hosts of a round.

It is kept in a database in the run's own directory, so that each host's process loads only its own node.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Collection
from contextlib import closing, suppress
from pathlib import Path

from ansible import constants

from ...module_utils.base.errors import GpunodeError
from ..framework import run_memory
from . import rounds
from .client.api import NODES, Cluster, Node
from .lookup import Nodes

# A Python can be built without it. Each host then reads its own node.
with suppress(ImportError):
    import sqlite3

# In a cluster with more nodes than this for each host of the batch, single reads cost the server less.
_MOST_NODES_PER_HOST = 10
_SCHEMA = """
    PRAGMA journal_mode = OFF;
    PRAGMA synchronous = OFF;
    CREATE TABLE nodes (name TEXT PRIMARY KEY, object TEXT);
    CREATE TABLE aliases (alias TEXT, name TEXT, PRIMARY KEY (alias, name));
"""


def search(shared: rounds.Round | None, cluster: Cluster, find: Callable[[Nodes], Node]) -> Node | None:
    """None where the round has no listing or it lacks the node, and the server has to be asked."""
    if shared is None or not sys.modules.get("sqlite3"):
        return None
    path = Path(constants.DEFAULT_LOCAL_TMP, f"gpunode-{cluster.identity}.nodes")
    with suppress(GpunodeError, OSError, sqlite3.Error):
        with rounds.entry(shared, "listing", cluster.identity) as state:
            # Only a second host shows that the others run the task too, and with these credentials.
            state["hosts"] = state.get("hosts", 0) + 1
            if state["hosts"] == 2 and size(cluster) <= _MOST_NODES_PER_HOST * shared.hosts:
                _write(cluster, path)
                state["complete"] = True
        if state.get("complete"):
            with closing(sqlite3.connect(path)) as database:
                return find(_Listing(cluster.server, database))
    return None


def size(cluster: Cluster) -> int:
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
