"""Lets one writer at a time at the nodes and specs, so that a slow one cannot undo a later one's work."""

from __future__ import annotations

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..errors import GpunodeError
from ..files import make_folder
from ..paths import CDI_LOCK

_PATIENCE_SECONDS = 150  # More than systemd allows the units.


@contextmanager
def turn(root: Path = Path("/")) -> Iterator[None]:
    lock = root / CDI_LOCK.relative_to("/")
    try:
        make_folder(lock.parent)
        descriptor = os.open(lock, os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        raise GpunodeError(f"Cannot open {lock}: {error.strerror}. Run as root (`become: true`).") from error
    try:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not _take(descriptor):
            if time.monotonic() > deadline:
                raise GpunodeError(
                    f"Another writer of the CDI specs has held {lock} for {_PATIENCE_SECONDS} s. "
                    "`lslocks` names it. If it hangs on a GPU, look for an Xid in `journalctl -k`."
                )
            time.sleep(0.1)
        yield
    finally:
        os.close(descriptor)


def _take(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
