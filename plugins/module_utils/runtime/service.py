"""A runtime's program, and the systemd unit that runs it."""

from __future__ import annotations

import shutil

from ..base.errors import GpunodeError
from ..base.process import search_path
from ..host import systemd
from .config_files import expanded

_START_SECONDS = 300


def find_program(executable: str | None, usual: str) -> str | None:
    """The named binary, which has to exist, or else the usual one on PATH, if there is one."""
    found = shutil.which(expanded(executable or usual), path=search_path())
    if executable and not found:
        raise GpunodeError(f"{executable} is not a program on the node. Correct the option `executable`.")
    return found


def show(unit: str, runtime: str, *more: str) -> str:
    """Id, ActiveState, KillMode and more, of a unit that has to be there."""
    shown = systemd.show(unit, "Id", "LoadState", "ActiveState", "KillMode", *more)
    if (state := systemd.parse(shown)["LoadState"]) != "loaded":
        raise GpunodeError(
            f"The systemd unit {unit} is {state}. Set `service` to the unit that runs {runtime}."
        )
    return shown


def restart(unit: str) -> None:
    # A daemon that crashed in a loop may have used up its start limit.
    systemd.control("reset-failed", unit, check=False)
    systemd.control("restart", unit, timeout=_START_SECONDS)
