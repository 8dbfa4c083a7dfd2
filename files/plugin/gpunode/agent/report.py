"""The snapshot by which a running plugin tells `gpunode status` what it offers.

The plugin holds two one-byte locks on the state folder. One says that it runs. The other lies at the
checksum of its latest snapshot, so a file that is stale, damaged or another process's is never believed.
"""

from __future__ import annotations

import json
import logging
import os
import threading
import time
import zlib
from contextlib import suppress
from pathlib import Path

from ..module_utils.base import folder_locks
from ..module_utils.base.errors import GpunodeError
from ..module_utils.base.files import make_folder, read_text, write_atomically
from .summary import Summary, summarize
from .view import View

log = logging.getLogger(__name__)

_FILE = "status.json"
_VERSION = 1
_MEND_SECONDS = 2
_READ_ATTEMPTS = 5


class Snapshot(Summary):
    version: int
    pod_resources_socket: str


class SnapshotError(GpunodeError):
    """A plugin runs, but what it offers cannot be told."""


class Publisher:
    """Keeps the latest view on the disk. No failure to do so reaches the caller."""

    def __init__(self, state_dir: Path) -> None:
        self._path = state_dir / _FILE
        self._text: str | None = None
        self._folder: int | None = None  # The descriptor that holds the locks.
        self._failing = False
        self._mutex = threading.Lock()
        self._closed = threading.Event()
        threading.Thread(target=self._mend, name="report", daemon=True).start()

    def publish(self, view: View) -> None:
        socket = str(view.config.pod_resources_socket.absolute())
        snapshot: Snapshot = {"version": _VERSION, "pod_resources_socket": socket, **summarize(view)}
        with self._mutex:
            self._text = json.dumps(snapshot, separators=(",", ":")) + "\n"
            self._store()

    def close(self) -> None:
        self._closed.set()
        with self._mutex:
            self._hold(None)

    def _mend(self) -> None:
        """A full disk may be cleared, or the file removed, while the view stays the same."""
        while not self._closed.wait(_MEND_SECONDS):
            with self._mutex:
                self._store()

    def _store(self) -> None:
        if self._text is None or self._closed.is_set():
            return
        failure: Exception | None = None
        try:
            if read_text(self._path) != self._text:
                write_atomically(self._path, self._text)
        except (GpunodeError, OSError) as error:
            failure = error
        try:
            # After a failed write too, so that the old file is no longer vouched for.
            self._hold(folder_locks.hold(self._path.parent, folder_locks.PLUGIN_RUNS, _offset(self._text)))
        except OSError as error:
            failure = failure or error
        if failure and not self._failing:
            log.warning("`gpunode status` cannot show what is offered until this is mended: %s", failure)
        self._failing = failure is not None

    def _hold(self, folder: int | None) -> None:
        if self._folder is not None:
            os.close(self._folder)
        self._folder = folder


def read(state_dir: Path) -> Snapshot | None:
    """The running plugin's snapshot, or None if no plugin runs."""
    path = state_dir / _FILE
    # More than once, because the plugin may be just between writing a snapshot and locking it.
    for _ in range(_READ_ATTEMPTS):
        if not folder_locks.is_held(state_dir, folder_locks.PLUGIN_RUNS):
            return None
        text = read_text(path)
        if text and folder_locks.is_held(state_dir, _offset(text)):
            snapshot: Snapshot = json.loads(text)
            if snapshot["version"] != _VERSION:
                raise SnapshotError(
                    f"{path} has version {snapshot['version']}, and this gpunode reads version {_VERSION}. "
                    "Restart the plugin, so that both are of one release."
                )
            return snapshot
        time.sleep(0.05)
    raise SnapshotError(
        f"{path} is not what the plugin last reported. Check that its disk is writable and has room."
    )


def note_start(state_dir: Path) -> None:
    """Show the NRI plugin that a snapshot is coming, for as long as this process lives."""
    with suppress(OSError):  # The publisher reports a directory that cannot be used.
        make_folder(state_dir)
        folder_locks.hold(state_dir, folder_locks.PLUGIN_STARTED)


def has_started(state_dir: Path) -> bool:
    return folder_locks.is_held(state_dir, folder_locks.PLUGIN_STARTED)


def last_socket(state_dir: Path) -> Path | None:
    """The pod-resources socket of the plugin that ran last, which outlasts the rest of its snapshot."""
    try:
        return Path(json.loads(read_text(state_dir / _FILE) or "")["pod_resources_socket"])
    except (GpunodeError, ValueError, KeyError, TypeError):
        return None


def _offset(text: str) -> int:
    return folder_locks.SNAPSHOT_RANGE + zlib.crc32(text.encode("utf-8", "surrogateescape"))
