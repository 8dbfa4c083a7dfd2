"""What a package manager needs of the file systems, whatever it installs."""

from __future__ import annotations

import os
from pathlib import Path

from ..host.space import MIB, SYSTEMD_RELOAD, Needs
from ..host.system import System


def for_install(programs: int, downloads: int) -> Needs:
    """With so many bytes for the packages' files, and for their downloads."""
    scratch = Path(os.environ.get("TMPDIR") or "/tmp")
    return [
        (Path("/usr"), programs),
        (Path("/var/cache"), downloads),
        (Path("/var/lib"), 16 * MIB),
        (Path("/etc"), MIB),
        (scratch, MIB),
        *SYSTEMD_RELOAD,
    ]


def script_folders(system: System) -> list[Path]:
    """Where packages' scripts are executed. rpm hands its own to a shell, which noexec does not stop."""
    return [] if system.enterprise else [Path("/var/lib/dpkg")]
