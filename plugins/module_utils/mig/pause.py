"""How a MIG change has the running device plugin let go of the GPUs, while it goes on serving the others.

The change writes a file that names its GPUs, and holds a lock for as long as it lasts. The plugin takes those
GPUs out of service, and then closes NVML. A change that is killed loses its lock, and the plugin resumes.
"""

from __future__ import annotations

import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from ..base import status_files, stored
from ..base.waiting import Deadline

FILE = "mig-change.json"  # In the plugin's state directory.
_PATIENCE_SECONDS = 20  # The plugin's wait for an XID takes up to five.


def plugin_obeys(state_dir: Path) -> bool:
    """Whether a plugin runs that can be asked. That of an older release cannot."""
    return status_files.is_held(state_dir, status_files.PLUGIN_OBEYS)


def answer(uuids: Collection[str]) -> int:
    """The lock that the plugin holds while these GPUs are out of service and NVML is closed."""
    return status_files.ANSWER_RANGE + zlib.crc32(" ".join(sorted(uuids)).encode())


@contextmanager
def requested(state_dir: Path, uuids: Collection[str]) -> Iterator[bool]:
    """Keep the plugin off these GPUs for the block. Yields whether it has closed NVML."""
    if not plugin_obeys(state_dir):
        yield False
        return
    request = status_files.StatusFile(state_dir / FILE, status_files.CHANGE_RUNS)
    request.announce()
    try:
        request.publish(stored.render({"gpus": sorted(uuids)}))
        yield Deadline(_PATIENCE_SECONDS).wait_until(
            lambda: status_files.is_held(state_dir, answer(uuids)), pause=0.05
        )
    finally:
        (state_dir / FILE).unlink(missing_ok=True)
        request.close()


def changing(state_dir: Path) -> frozenset[str]:
    """The UUIDs of the GPUs that a running change has asked for."""
    path = state_dir / FILE
    if not (path.exists() and status_files.read(path, status_files.CHANGE_RUNS)):
        return frozenset()
    return stored.read(path, lambda it: frozenset(map(str, it["gpus"])), "Delete it.") or frozenset()
