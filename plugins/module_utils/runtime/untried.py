"""Finds the admin's edits that a running runtime has not loaded. Our restart could not roll those back.

A file's time says when it last changed. A record of what the files held when we last wrote them tells our
own writes, a touched file and new comments from an edit. It holds until the runtime next starts.
"""

from __future__ import annotations

import hashlib
import os
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from ..base import stored
from ..base.errors import GpunodeError
from ..base.files import read_text, write_atomically
from ..host.processes import server_pid, start_of
from . import rollout
from .config_files import Change


@dataclass(frozen=True)
class _File:
    digests: list[str]
    """Of its settings before and after our write."""
    edited: float = 0
    """When the admin last changed them."""


@dataclass(frozen=True)
class _Record:
    written: float = 0
    files: Mapping[str, _File] = field(default_factory=dict)


def refusal(path: str, unit: str) -> GpunodeError:
    return GpunodeError(
        f"{path} has changed since {unit} last started, so its result is not known. "
        f"Run `systemctl restart {unit}`, then the play again."
    )


def started_at(socket: str) -> float | None:
    """When the process that serves a socket started, as a file's time would say it."""
    pid = server_pid(socket)
    start = start_of(pid) if pid else None
    if not start:
        return None
    # The kernel rounds it down to a tick.
    ticks = start.ticks + 1
    return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) + ticks / os.sysconf("SC_CLK_TCK")


def _digest(text: str | None) -> str:
    lines = map(str.strip, (text or "").splitlines())
    settings = "\n".join(line for line in lines if line and not line.startswith("#"))
    return hashlib.sha256(settings.encode(errors="replace")).hexdigest()


def _record_path(root: str) -> Path:
    return rollout.PENDING_DIRECTORY / f"config-{_digest(root)[:12]}.json"


def forget() -> None:
    for path in rollout.PENDING_DIRECTORY.glob("config-*.json"):
        path.unlink()


class ConfigHistory:
    """The files at `paths`, which a runtime reads when it starts. `root` names the config as a whole."""

    def __init__(self, root: str, paths: Sequence[str], started: float | None) -> None:
        self._path, self._paths, self._started = _record_path(root), paths, started
        record = stored.read(
            self._path,
            lambda it: _Record(it["written"], {path: _File(**file) for path, file in it["files"].items()}),
            "Remove it.",
        )
        self._record = record if record and record.written >= (started or 0) else None

    def _edited(self, path: str) -> float:
        text = read_text(Path(path))
        if self._record:
            known = self._record.files.get(path, _File([_digest(None)]))
            if _digest(text) in known.digests:
                return known.edited
            # It differs, even if `mv` or `cp -p` has kept an old modification time.
            return time.time() if text is None else min(Path(path).stat().st_ctime, time.time())
        # Not the change time, which a mere chmod sets too.
        changed = 0 if text is None else Path(path).stat().st_mtime
        # After the clock was set back, no restart would ever be newer than the file.
        return changed if changed <= time.time() else 0

    def check(self, unit: str, pending: Iterable[Change]) -> None:
        """Refuse an edit that is newer than the runtime. `pending` are the changes of a killed run."""
        if self._started is None:
            return  # The restart may be what brings it back.
        ours = {it.path for it in pending if read_text(Path(it.path)) in (it.before, it.after)}
        for path in dict.fromkeys([*self._paths, *(self._record.files if self._record else ())]):
            if (self._record or path not in ours) and self._edited(path) > self._started:
                raise refusal(path, unit)

    def note(self, changes: Iterable[Change]) -> None:
        """Record the files before these changes of ours are made."""
        files = {it: _File([_digest(read_text(Path(it)))], self._edited(it)) for it in self._paths}
        for change in changes:
            digests = [_digest(change.before), _digest(change.after)]
            files[change.path] = _File(digests, files[change.path].edited if change.path in files else 0)
        self._save(files)

    def note_restart(self, changes: Iterable[Change]) -> None:
        """Record the files as the runtime has just loaded them."""
        paths = [*self._paths, *(change.path for change in changes)]
        self._save({path: _File([_digest(read_text(Path(path)))]) for path in paths})

    def _save(self, files: Mapping[str, _File]) -> None:
        write_atomically(self._path, stored.render(asdict(_Record(time.time(), files))), mode=0o600)
