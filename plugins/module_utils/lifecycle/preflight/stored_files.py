"""Finds stored files that a play must not write over, before it changes anything."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from ...base import paths, stored

_FIX = "Restore it from a backup. If you have none, move it away and run the playbook again."


def problems(root: Path = Path("/")) -> Iterator[str]:
    """One for each file that is empty, is not JSON, or was written by a later release."""

    def inside(path: Path) -> Path:
        return root / path.relative_to("/")

    records = sorted(inside(paths.STATE_FILE.parent).glob("*.json"))
    of_plugin = sorted(inside(paths.PLUGIN_STATE).glob("*.json"))
    for path in (*records, inside(paths.CDI_SETTINGS), inside(paths.MIG_LAYOUT), *of_plugin):
        try:
            stored.read(path, dict, _FIX)
        except stored.NewerFileError as error:
            yield str(error)
        except stored.DamagedFileError as error:
            # The plugin sets its own damaged files aside or reports them, and no play writes them.
            if path not in of_plugin:
                yield str(error)
