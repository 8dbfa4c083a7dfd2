"""Lets one writer at a time at the nodes and specs, so that a slow one cannot undo a later one's work."""

from __future__ import annotations

from contextlib import AbstractContextManager
from pathlib import Path

from ..base.locks import exclusive
from ..base.paths import CDI_LOCK

_PATIENCE_SECONDS = 150  # More than systemd allows the units.


def turn(root: Path = Path("/")) -> AbstractContextManager[None]:
    fix = "If it hangs on a GPU, look for an Xid in `journalctl -k`."
    return exclusive(
        root / CDI_LOCK.relative_to("/"), _PATIENCE_SECONDS, "Another writer of the CDI specs", fix
    )
