"""Seeing, through inotify, each file that appears on a node as it does."""

import ctypes
import os
import re
import struct
from collections.abc import Iterator
from pathlib import Path

from lab.client import Node

# With how deep each is followed.
_WATCHED = {
    "/etc": 4,
    "/opt": 4,
    "/usr/local/bin": 0,
    "/var/lib/gpunode": 0,
    "/var/lib/dpkg": 1,
    "/var/lib/dkms": 2,
    "/var/lib/gpusim": 3,
    "/var/lib/containerd/io.containerd.content.v1.content/ingest": 0,
    "/run/cdi": 0,
    "/run/gpunode": 0,
}
_CREATE, _MOVED_TO, _IS_FOLDER = 0x100, 0x80, 0x40000000
_EVENT = struct.Struct("iIII")
_RANDOM_PART = re.compile(r"\.\w{8}(?=\.tmp$)")
_libc = ctypes.CDLL(None, use_errno=True)


class Tripwire:
    def __init__(self, node: Node) -> None:
        self._root = f"/proc/{node.processes('init.scope')[0].pid}/root"
        self._descriptor: int = _libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        if self._descriptor < 0:
            raise OSError(ctypes.get_errno(), "inotify_init1 failed")
        self._folders: dict[int, Path] = {}
        self._follow(Path("/"))

    def fileno(self) -> int:
        return self._descriptor

    def close(self) -> None:
        os.close(self._descriptor)

    def read(self) -> Iterator[str]:
        """The paths that have appeared since the last call, without the random part of a temporary name."""
        try:
            data = os.read(self._descriptor, 1 << 20)
        except BlockingIOError:
            return
        offset = 0
        while offset < len(data):
            watch, mask, _, size = _EVENT.unpack_from(data, offset)
            offset += _EVENT.size + size
            if mask & (_CREATE | _MOVED_TO):
                path = self._folders[watch] / os.fsdecode(data[offset - size : offset].rstrip(b"\0"))
                if mask & _IS_FOLDER:
                    self._follow(path)
                if _is_watched(path.parent):
                    yield _RANDOM_PART.sub("", str(path))

    def _follow(self, folder: Path) -> None:
        """Watch a folder and those in it, if it is watched or leads to one that is."""
        if not (_is_watched(folder) or any(Path(top).is_relative_to(folder) for top in _WATCHED)):
            return
        outside = f"{self._root}{folder}"
        try:
            watch = _libc.inotify_add_watch(self._descriptor, os.fsencode(outside), _CREATE | _MOVED_TO)
            if watch < 0:
                raise OSError(ctypes.get_errno(), f"Cannot watch {folder}")
            self._folders[watch] = folder
            below = [entry.name for entry in os.scandir(outside) if entry.is_dir(follow_symlinks=False)]
        except FileNotFoundError:
            return
        for name in below:
            self._follow(folder / name)


def _is_watched(folder: Path) -> bool:
    return any(
        folder.is_relative_to(top) and len(folder.relative_to(top).parts) <= depth
        for top, depth in _WATCHED.items()
    )
