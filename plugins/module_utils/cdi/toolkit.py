"""Finds the container toolkit's CDI programs, and its nvidia-cdi-refresh.service.

A drop-in makes that unit run our generator. By itself it writes nvidia.yaml, misses MIG changes, and may
choose a cdiVersion that the runtime rejects.
"""

from __future__ import annotations

import re
from pathlib import Path

from ..base.files import read_text

CTK, HOOK = "nvidia-ctk", "nvidia-cdi-hook"
# Not PATH: a login and a systemd unit must arrive at the same spec.
_PROGRAM_DIRECTORIES = ("usr/bin", "usr/local/bin")
UNIT = "nvidia-cdi-refresh.service"
DROP_IN = Path(f"/etc/systemd/system/{UNIT}.d/gpunode.conf")
_UNIT_DIRECTORIES = ("etc/systemd/system", "usr/lib/systemd/system", "lib/systemd/system")
_SETTINGS = "etc/nvidia-container-toolkit/nvidia-cdi-refresh.env"


def has_unit(root: Path) -> bool:
    """Whether the unit is installed and not masked."""
    files = (root / directory / UNIT for directory in _UNIT_DIRECTORIES)
    return next((file.is_file() for file in files if file.exists()), False)


def is_redirected(root: Path) -> bool:
    return (root / DROP_IN.relative_to("/")).exists()


def unused_settings(root: Path) -> list[str]:
    """A warning for what the admin has set for that unit."""
    names = re.findall(r"^\ufeff?[ \t]*(\w+)[ \t]*=", read_text(root / _SETTINGS) or "", re.M)
    if not names:
        return []
    return [
        f"/{_SETTINGS} sets {', '.join(names)}, to no effect: {UNIT} runs `gpunode cdi generate`. "
        "Comment the settings out. For a spec of your own, give nvidia-ctk another --output."
    ]


def programs(root: Path) -> list[Path]:
    """The installed nvidia-ctk and the hook beside it, which may be missing. Empty without a toolkit."""
    for program in (root / directory / CTK for directory in _PROGRAM_DIRECTORIES):
        if program.is_file():
            return [program, program.with_name(HOOK)]
    return []
