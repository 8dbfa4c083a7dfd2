"""SELinux's state on a node, and the labels of the files that gpunode makes."""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from pathlib import Path

from ..base.files import read_text
from ..base.process import run, search_path

_SELINUXFS = "sys/fs/selinux"


def enforcing(root: Path = Path("/")) -> bool:
    return read_text(root / _SELINUXFS / "enforce") == "1"


def relabel(files: Sequence[Path], root: Path = Path("/"), *, dry_run: bool = False) -> bool:
    """Give files, and all below them, the labels that the policy has for their paths.

    A new file takes its label from its directory and its first name, and a rename does not change that.
    A dry run returns whether any label is wrong.
    """
    if files and (root / _SELINUXFS / "enforce").exists() and shutil.which("restorecon", path=search_path()):
        flags = ["-R", "-i", *(["-n", "-v"] if dry_run else [])]
        return bool(run(["restorecon", *flags, *map(str, files)], check=not dry_run, timeout=300).stdout)
    return False


def boolean(name: str, root: Path = Path("/")) -> bool | None:
    """The present value of a boolean. None where SELinux is off, or its policy has no such boolean."""
    values = read_text(root / _SELINUXFS / "booleans" / name)  # The present value, then the pending one.
    return None if values is None else values.startswith("1")


def set_boolean(name: str, value: bool) -> None:
    """Set a boolean now and for later boots. That rebuilds the policy, which can take minutes."""
    run(["setsebool", "-P", name, "on" if value else "off"], timeout=900)
