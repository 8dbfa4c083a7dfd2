"""Whether the disks have room. Running out in the middle leaves a broken package or initramfs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from ..node.space import MIB, disks

INSTALL = {Path("/usr"): 1536 * MIB, Path("/var/cache"): 768 * MIB, Path("/var/lib"): 768 * MIB}
"""The libraries and headers; the downloads and the trial; the build."""
# The GPUs' firmware may go into an initramfs.
_GROWTH = 128 * MIB


def for_initramfs(images: Iterable[Path]) -> dict[Path, int]:
    """The new image is written beside the old one."""
    largest = max((image.stat().st_size for image in images), default=None)
    return {} if largest is None else {Path("/boot"): largest + _GROWTH}


def problems(needs: Mapping[Path, int]) -> Iterator[str]:
    for disk in disks(list(needs.items())):
        if disk.free < disk.needed:
            yield (
                f"The disk of {disk.folders} has {disk.free // MIB} MiB free, and the driver needs "
                f"{disk.needed // MIB} MiB there. Free some, for instance by removing old kernels or images."
            )
