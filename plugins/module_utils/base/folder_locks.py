"""Shared locks on single bytes of a folder, by which a process shows others that it is alive.

They end with their process, are seen across PID namespaces, and need no room on the disk.
"""

from __future__ import annotations

import fcntl
import os
import struct
from pathlib import Path

from .errors import GpunodeError

# Every offset that is used on the device plugin's state directory. A CRC-32 is added to the two ranges.
PLUGIN_RUNS, SNAPSHOT_RANGE = 0, 1
PLUGIN_STARTED, PLUGIN_OBEYS, CHANGE_RUNS, ANSWER_RANGE = range(2**33, 2**33 + 4)

_FLOCK = struct.Struct("hhqqi4x")  # Linux's struct flock: type, whence, start, length, pid.


def hold(folder: Path, *offsets: int) -> int:
    """A descriptor that holds shared locks until it is closed, as it is by an exec too."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for offset in offsets:
            fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, _FLOCK.pack(fcntl.F_RDLCK, os.SEEK_SET, offset, 1, 0))
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def is_held(folder: Path, offset: int) -> bool:
    """Asks without locking, so that two who ask at once do not take each other for the holder."""
    try:
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    except FileNotFoundError:
        return False
    except OSError as error:
        fix = "Run as root." if isinstance(error, PermissionError) else "Correct --state-dir."
        raise GpunodeError(f"Cannot read {folder}: {error.strerror}. {fix}") from error
    try:
        question = _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, offset, 1, 0)
        kind: int = _FLOCK.unpack(fcntl.fcntl(descriptor, fcntl.F_OFD_GETLK, question))[0]
    finally:
        os.close(descriptor)
    return kind != fcntl.F_UNLCK
