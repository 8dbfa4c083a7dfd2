"""What a driver change needs of the file systems. Running out in the middle leaves a node with no driver."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from ..base.paths import STATE_FILE
from ..host import space, systemd
from ..host.space import MIB, Needs
from ..packages import space as package_space
from . import dkms, modprobe
from .context import InstallContext
from .request import DKMS

_LIBRARIES_AND_HEADERS = 1536 * MIB
_DOWNLOADS_AND_TRIAL = 768 * MIB
_BUILD = 752 * MIB
# The GPUs' firmware may go into an initramfs.
_GROWTH = 128 * MIB


def space_problems(context: InstallContext, *, rebuilds_initramfs: bool) -> list[str]:
    """The problems of the change that a dry run has noted. A run that changes nothing has none."""
    if not context.changes.pending:
        return []
    needs: Needs = [(STATE_FILE.parent, MIB), (modprobe.OPTIONS.parent, MIB), (systemd.UNIT_FOLDER, MIB)]
    executes: list[Path] = []
    packages = context.packages
    if packages and packages.lacking:
        # A killed run has used some of the room already.
        sizes = (MIB, MIB) if context.journal.installing else (_LIBRARIES_AND_HEADERS, _DOWNLOADS_AND_TRIAL)
        needs += package_space.for_install(*sizes)
        executes += package_space.script_folders(context.node.system)
    else:
        needs += space.SYSTEMD_RELOAD
    if packages and packages.unbuilt():
        needs.append((Path("/lib/modules"), MIB))
        if packages.choice.kind.build == DKMS:
            needs.append((dkms.TREE, MIB if context.journal.installing else _BUILD))
            # From branch 595 on, the build runs a script of its own from there.
            executes += [dkms.TREE, dkms.SCRATCH] if context.plan.switching else [dkms.TREE]
    if rebuilds_initramfs:
        needs += _initramfs(modprobe.images(context.node.kernels).values())
    return space.problems("the driver", needs, executes)


def _initramfs(images: Iterable[Path]) -> Needs:
    """Both tools assemble the new image in /var/tmp, and write it beside the old one."""
    largest = max((image.stat().st_size for image in images), default=None)
    return [] if largest is None else [(Path("/boot"), largest + _GROWTH), (Path("/var/tmp"), largest)]
