"""Files by which a running process tells others its status, and the locks that show that it runs.

A writer holds shared locks on single bytes of the file's directory. One says that it runs. Another lies at
the checksum of its latest text, so a file that is stale, damaged or another process's is never believed.
The locks end with their process, are seen across PID namespaces, and need no room on the disk.
"""

from __future__ import annotations

import fcntl
import os
import struct
import time
import zlib
from contextlib import suppress
from pathlib import Path

from .errors import GpunodeError
from .files import read_text, write_atomically

# Every offset that is used on a plugin's directory. A CRC-32 is added to the two ranges.
PLUGIN_RUNS, _CHECKSUM_RANGE = 0, 1
PLUGIN_STARTED, PLUGIN_OBEYS, CHANGE_RUNS, ANSWER_RANGE = range(2**33, 2**33 + 4)

_READ_ATTEMPTS, _RETRY_SECONDS = 5, 0.05
_FLOCK = struct.Struct("hhqqi4x")  # Linux's struct flock: type, whence, start, length, pid.


def hold(directory: Path, *offsets: int) -> int:
    """A descriptor that holds shared locks until it is closed, as it is by an exec too."""
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for offset in offsets:
            fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, _FLOCK.pack(fcntl.F_RDLCK, os.SEEK_SET, offset, 1, 0))
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def is_held(directory: Path, offset: int) -> bool:
    """Asks without locking, so that two who ask at once do not take each other for the holder."""
    try:
        descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    except FileNotFoundError:
        return False
    except OSError as error:
        fix = "Run as root." if isinstance(error, PermissionError) else "Correct --state-dir."
        raise GpunodeError(f"Cannot read {directory}: {error.strerror}. {fix}") from error
    try:
        question = _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, offset, 1, 0)
        kind: int = _FLOCK.unpack(fcntl.fcntl(descriptor, fcntl.F_OFD_GETLK, question))[0]
    finally:
        os.close(descriptor)
    return kind != fcntl.F_UNLCK


class StaleFileError(GpunodeError):
    """A status file is not what its running writer last published."""


class StatusFile:
    """Publishes a file that readers believe only while this object is open, and only in its latest text."""

    def __init__(self, path: Path, alive: int) -> None:
        """`alive` is the offset that says that this file's writer runs."""
        self._path, self._alive = path, alive
        self._descriptor: int | None = None

    def announce(self) -> None:
        """Show that the writer runs before it has published, for a reader that the write itself wakes."""
        self._vouch()

    def publish(self, text: str) -> None:
        """Write the text unless it is there. After GpunodeError or OSError, the old text is stale."""
        try:
            if read_text(self._path) != text:
                write_atomically(self._path, text)
        except (GpunodeError, OSError):
            with suppress(OSError):
                self._vouch(_checksum(text))
            raise
        self._vouch(_checksum(text))

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def _vouch(self, *offsets: int) -> None:
        descriptor = hold(self._path.parent, self._alive, *offsets)
        self.close()
        self._descriptor = descriptor


def read(path: Path, alive: int) -> str | None:
    """The text that a running writer has published, or None if none runs. Raises StaleFileError."""
    # More than once, because the writer may be just between writing a text and locking it.
    for _ in range(_READ_ATTEMPTS):
        if not is_held(path.parent, alive):
            return None
        text = read_text(path)
        if text and is_held(path.parent, _checksum(text)):
            return text
        time.sleep(_RETRY_SECONDS)
    raise StaleFileError(
        f"{path} is not what the plugin last reported. Check that its disk is writable and has room."
    )


def _checksum(text: str) -> int:
    return _CHECKSUM_RANGE + zlib.crc32(text.encode("utf-8", "surrogateescape"))
