"""Finds what the role mig has left on a node. Most have nothing, and are spared the rest of its code."""

from __future__ import annotations

from pathlib import Path

from ..base.components import MIG_UNIT
from ..base.errors import GpunodeError
from ..base.paths import MIG_LAYOUT, MIG_STOPPED_UNITS, STATE_FILE
from ..host import state
from ..host.changes import Changes
from ..host.systemd import UNIT_DIRECTORY

ROLE = "mig"
_CORDON = "cordon"  # A key of `started` in the role's record.


def found(root: Path = Path("/")) -> bool:
    """What cannot be read counts, so that the role gets to say what is wrong with it."""
    files = (MIG_LAYOUT, MIG_STOPPED_UNITS, UNIT_DIRECTORY / MIG_UNIT)
    try:
        record = state.load(root / STATE_FILE.relative_to("/")).get(ROLE, state.Record())
        return record != state.Record() or any((root / file.relative_to("/")).exists() for file in files)
    except (GpunodeError, OSError):
        return True


def has_cordon(changes: Changes) -> bool:
    """Whether a MIG change has cordoned the node, and was killed before it lifted that."""
    return _CORDON in changes.record.started


def note_cordon(changes: Changes, cordoned: bool) -> None:
    if cordoned:
        changes.record.started[_CORDON] = "set"
    else:
        changes.record.started.pop(_CORDON, None)
    changes.save()
