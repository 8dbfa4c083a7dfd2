"""Whether the disks have room for what is to come. A kubelet that runs short of it evicts pods."""

from __future__ import annotations

import os
from pathlib import Path

from ..core.errors import GpunodeError

Needs = list[tuple[Path, int]]
"""Bytes, each with a folder on the disk that they take."""

_MIB = 1 << 20


def require(needs: Needs, keep_free_percent: int) -> None:
    disks: dict[int, Needs] = {}
    for folder, size in needs:
        existing = next(path for path in (folder, *folder.parents) if path.exists())
        disks.setdefault(existing.stat().st_dev, []).append((existing, size))
    for shares in disks.values():
        room, needed = os.statvfs(shares[0][0]), sum(size for _, size in shares)
        free, reserve = (
            room.f_bavail * room.f_frsize,
            room.f_blocks * room.f_frsize * keep_free_percent // 100,
        )
        if needed and needed + reserve > free:
            folders = ", ".join(dict.fromkeys(str(folder) for folder, _ in shares))
            why = f", and {keep_free_percent} % of it is to stay free, or the kubelet may evict pods"
            raise GpunodeError(
                f"The disk of {folders} has {free // _MIB} MiB free. This needs about "
                f"{-(-needed // _MIB)} MiB there{why * bool(reserve)}. Free some"
                f"{', or lower keep_free_percent' * bool(reserve)}."
            )
