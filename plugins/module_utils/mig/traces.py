"""Whether the role mig has left anything on a node. Most have nothing, and are spared its large module."""

from __future__ import annotations

from pathlib import Path

from ..base.components import MIG_UNIT
from ..base.entry import Result
from ..base.errors import GpunodeError
from ..base.paths import MIG_LAYOUT, MIG_STOPPED_UNITS, STATE_FILE
from ..host import state
from ..host.systemd import UNIT_FOLDER

ROLE = "mig"
NOTHING_DECLARED: Result = {
    "gpus": [],
    "restarted": [],
    "reboot_required": False,
    "reboot_reason": None,
    "reboot_objections": [],
}


def found(root: Path = Path("/")) -> bool:
    """What cannot be read counts, so that the role gets to say what is wrong with it."""
    files = (MIG_LAYOUT, MIG_STOPPED_UNITS, UNIT_FOLDER / MIG_UNIT)
    try:
        record = state.load(root / STATE_FILE.relative_to("/")).get(ROLE, state.Record())
        return record != state.Record() or any((root / file.relative_to("/")).exists() for file in files)
    except (GpunodeError, OSError):
        return True
