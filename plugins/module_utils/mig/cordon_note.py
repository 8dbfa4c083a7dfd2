"""The node's note that a MIG change has cordoned it, by which the next run lifts a killed one's cordon."""

from __future__ import annotations

from ..host.changes import Changes

_MARK = "cordon"  # A key of `started` in the role's record.


def is_noted(changes: Changes) -> bool:
    return _MARK in changes.record.started


def note(changes: Changes, cordoned: bool) -> None:
    if cordoned:
        changes.record.started[_MARK] = "set"
    else:
        changes.record.started.pop(_MARK, None)
    changes.save()
