"""The toolkit's nvidia-cdi-refresh.service, which a drop-in of ours turns into one more caller of ours.

By itself it writes nvidia.yaml, misses MIG changes, and may choose a cdiVersion that the runtime rejects.
"""

from __future__ import annotations

import re
from pathlib import Path

from ..base.files import read_text

UNIT = "nvidia-cdi-refresh.service"
DROP_IN = Path(f"/etc/systemd/system/{UNIT}.d/gpunode.conf")
_UNIT_FOLDERS = ("etc/systemd/system", "usr/lib/systemd/system", "lib/systemd/system")
_SETTINGS = "etc/nvidia-container-toolkit/nvidia-cdi-refresh.env"


def is_installed(root: Path) -> bool:
    """Not where it is masked."""
    files = (root / folder / UNIT for folder in _UNIT_FOLDERS)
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
