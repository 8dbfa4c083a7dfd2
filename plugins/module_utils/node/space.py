"""Whether the disks have room for what is to come. A kubelet that runs short of it evicts pods."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ..core.errors import GpunodeError

Needs = list[tuple[Path, int]]
"""Bytes, each with a folder on the disk that they take."""

MIB = 1 << 20


@dataclass(frozen=True)
class Disk:
    folders: str
    """Those that are to take something, for a message."""
    needed: int
    free: int
    size: int


def disks(needs: Needs) -> Iterator[Disk]:
    """The needs added up for each disk. A folder that is yet to be made counts as its nearest parent."""
    by_device: dict[int, Needs] = {}
    for folder, size in needs:
        existing = next(path for path in (folder, *folder.parents) if path.exists())
        by_device.setdefault(existing.stat().st_dev, []).append((existing, size))
    for shares in by_device.values():
        room = os.statvfs(shares[0][0])
        yield Disk(
            folders=", ".join(dict.fromkeys(str(folder) for folder, _ in shares)),
            needed=sum(size for _, size in shares),
            free=room.f_bavail * room.f_frsize,
            size=room.f_blocks * room.f_frsize,
        )


def require(needs: Needs, keep_free_percent: int) -> None:
    for disk in disks(needs):
        reserve = disk.size * keep_free_percent // 100
        if disk.needed and disk.needed + reserve > disk.free:
            why = f", and {keep_free_percent} % of it is to stay free, or the kubelet may evict pods"
            raise GpunodeError(
                f"The disk of {disk.folders} has {disk.free // MIB} MiB free. This needs about "
                f"{-(-disk.needed // MIB)} MiB there{why * bool(reserve)}. Free some"
                f"{', or lower keep_free_percent' * bool(reserve)}."
            )
