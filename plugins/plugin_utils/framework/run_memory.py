"""What the tasks of one Ansible run tell each other without a file, a fact or a result.

Ansible loads an action, and so this file, before it forks a process for each host and task. They all inherit
the anonymous mappings below, which end with the run.
"""

from __future__ import annotations

import fcntl
import hashlib
import json
import mmap
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ansible import constants

# Only the pages that are written take memory. A zero byte ends each text, and neither holds one.
_VALUES = mmap.mmap(-1, 256 * 2**20)
# A line for each place in _VALUES: the key's digest, the start and the end. A value that grows moves.
_PLACES = mmap.mmap(-1, 16 * 2**20)


@contextmanager
def entry(*key: object) -> Iterator[dict[str, Any]]:
    """A dictionary that one process has at a time. The next finds it as this one leaves it."""
    digest = hashlib.sha256(json.dumps(key).encode()).hexdigest()
    with _lock(digest):
        start, end = _place(digest)
        value: dict[str, Any] = json.loads(_VALUES[start:end].partition(b"\0")[0] or b"{}")
        try:
            yield value
        finally:
            text = json.dumps(value).encode() + b"\0"
            if len(text) > end - start:
                start = _allot(digest, 2 * len(text))
            _VALUES[start : start + len(text)] = text


def _place(digest: str) -> tuple[int, int]:
    with _lock("places"):
        at = _PLACES.rfind(digest.encode(), 0, _PLACES.find(b"\0", 0))
        if at < 0:
            return 0, 0
        _, start, end = _PLACES[at : _PLACES.find(b"\n", at)].split()
    return int(start), int(end)


def _allot(digest: str, size: int) -> int:
    with _lock("places"):
        used = _PLACES.find(b"\0", 0)
        start = int(_PLACES[_PLACES.rfind(b" ", 0, used) : used]) if used else 0
        line = f"{digest} {start} {start + size}\n".encode()
        _PLACES[used : used + len(line)] = line
    return start


@contextmanager
def _lock(name: str) -> Iterator[None]:
    """On an empty file in the run's own folder, as the kernel frees such a lock when its holder is killed."""
    with Path(constants.DEFAULT_LOCAL_TMP, f"gpunode-{name}.lock").open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield
