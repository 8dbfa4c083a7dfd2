"""What the tasks of one Ansible run tell each other without a file, a fact or a result.

Ansible loads an action, and so this file, before it forks a process for each host and task. They all inherit
the anonymous mapping below, which ends with the run.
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

# Only the pages that are written take memory. JSON never holds the zero byte that ends the text.
_SHARED = mmap.mmap(-1, 64 * 2**20)
_TABLE = "the table"


@contextmanager
def entry(*key: object) -> Iterator[dict[str, Any]]:
    """A dictionary that one process has at a time. The next finds it as this one leaves it."""
    name = json.dumps(key)
    with _lock(name):
        with _lock(_TABLE):
            value: dict[str, Any] = _read().get(name, {})
        try:
            yield value
        finally:
            with _lock(_TABLE):
                text = json.dumps({**_read(), name: value}).encode() + b"\0"
                _SHARED[: len(text)] = text


def _read() -> dict[str, Any]:
    table: dict[str, Any] = json.loads(_SHARED[: _SHARED.find(b"\0", 0)] or b"{}")
    return table


@contextmanager
def _lock(name: str) -> Iterator[None]:
    """On an empty file in the run's own folder, as the kernel frees such a lock when its holder is killed."""
    digest = hashlib.sha256(name.encode()).hexdigest()
    with Path(constants.DEFAULT_LOCAL_TMP, f"gpunode-{digest}.lock").open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield
