"""Puts changes in place, restarts the daemon, and goes back if it does not come up."""

from __future__ import annotations

import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Protocol

from ..base import stored
from ..base.errors import GpunodeError
from ..base.files import read_text, write_atomically
from ..host.changes import Changes
from .config_files import Change
from .live import Features

# A reboot clears this directory, and is itself the restart that was owed.
PENDING_DIRECTORY = Path("/run/gpunode")
RESTART_FAILED = "did not come back after its restart"
_FORMAT = 1


class RuntimeService(Protocol):
    """A container runtime under systemd."""

    id: str
    unit: str

    def serves_cri(self) -> bool: ...

    def restart(self, needed: Features) -> str | None:
        """Restart it and wait for it. Returns what is wrong with it, or None."""


@dataclass(frozen=True)
class Pending:
    """The way back. It is on disk from before the first write until the daemon has been restarted."""

    changes: list[Change]
    served_cri: bool


@contextmanager
def config_lock(root: str) -> Iterator[None]:
    """Wait for any other run. The lock is on the config's directory, so it needs no file and no root."""
    descriptor = os.open(
        next(directory for directory in Path(root).parents if directory.is_dir()), os.O_RDONLY
    )
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def is_pending(unit: str) -> bool:
    return _pending_path(unit).exists()


def pending_changes(unit: str) -> list[Change]:
    """Those that a killed run made, and for which it owes a restart."""
    pending = _load(_pending_path(unit))
    return pending.changes if pending else []


def _pending_path(unit: str) -> Path:
    return PENDING_DIRECTORY / f"{unit}.pending.json"


def _load(path: Path) -> Pending | None:
    text = read_text(path)
    if text is None:
        return None
    newer = GpunodeError(f"{path} was written by a newer gpunode.k8s. Upgrade the collection.")
    try:
        record = stored.decode(text, _FORMAT, lambda _: newer, key="format")
        return Pending([Change(**change) for change in record["changes"]], record["served_cri"])
    except (ValueError, KeyError, TypeError) as error:
        raise GpunodeError(
            f"{path} is damaged. Restart the runtime yourself, then delete that file."
        ) from error


def write(changes: list[Change]) -> None:
    """Make all of the changes or none."""
    try:
        for change in changes:
            change.make()
    except (GpunodeError, OSError):
        for change in changes:
            change.undo()
        raise


def write_and_restart(changes: list[Change], daemon: RuntimeService, needed: Features) -> None:
    """Also finishes a run that was killed, with one restart for its changes and these."""
    path = _pending_path(daemon.id)
    unfinished = _load(path)
    earlier = unfinished or Pending([], daemon.serves_cri())
    pending = Pending([*earlier.changes, *changes], earlier.served_cri)
    write_atomically(path, json.dumps({"format": _FORMAT, **asdict(pending)}), mode=0o600)
    try:
        write(changes)
    except (GpunodeError, OSError):
        if not unfinished:
            path.unlink()
        raise
    fault = daemon.restart(needed)
    if fault:
        fault = f"{daemon.unit} {RESTART_FAILED}. {fault}\n{_roll_back(pending, daemon)}"
    path.unlink()
    if fault:
        raise GpunodeError(fault)


def report(changes: Changes, runtime: str, edited: bool, restarted: bool, unit: str | None = None) -> bool:
    """Say what was done, and return `restarted`. `unit` is that of a distribution, if all of it restarted."""
    if edited:
        changes.did(f"{runtime} configured")
    if restarted:
        changes.did(f"{unit or runtime} restarted")
    return restarted


def _roll_back(pending: Pending, daemon: RuntimeService) -> str:
    """Returns how that went."""
    undone = [change.undo() for change in reversed(pending.changes)]
    fault = daemon.restart(Features(cri=pending.served_cri))
    config = "The earlier config was restored" if any(undone) else "There was no edit of ours to take back"
    if fault:
        return f"{config}, and {daemon.unit} still fails after another restart: repair it now. {fault}"
    return f"{config}, and {daemon.unit} runs again{'' if pending.served_cri else ', without CRI as before'}."
