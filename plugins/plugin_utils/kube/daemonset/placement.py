"""Which DaemonSet a node is to run. No node outside the play is ever given another variant."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping

from .objects import MAIN


def key_for(node: str, wishes: Mapping[str, str], sets: Mapping[str, str], on_main: Iterable[str]) -> str:
    """`wishes` has a variant's digest for each node of the play, and `sets` one for each key that exists.

    `on_main` are the nodes of the main set, and are read only as far as needed. The set whose key is returned
    gets the node's variant.
    """
    wanted = wishes[node]
    if sets.get(MAIN) == wanted:
        return MAIN
    agreeing = (wishes.get(name) == wanted for name in on_main)
    if (first := next(agreeing, None)) is not None:
        return MAIN if first and all(agreeing) else wanted
    counts = Counter(wishes.values())
    return MAIN if wanted == min(counts, key=lambda digest: (-counts[digest], digest)) else wanted
