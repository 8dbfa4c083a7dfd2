"""One role's changes to a node: recorded before they are made, shown as a diff, and undoable."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

from ..base.entry import diff_entry
from ..base.files import read_text, write_atomically
from ..base.paths import STATE_FILE
from . import state

Kind = Literal["files", "edited", "packages", "holds"]


class Changes:
    """In check mode it only collects what would change."""

    def __init__(self, role: str, check_mode: bool, state_file: Path = STATE_FILE) -> None:
        self.check_mode = check_mode
        self.warnings: list[str] = []
        self.reloads_systemd = False
        """Whether a change includes a reload of systemd, by us or by a package's script."""
        self._state_file = state_file
        self._records = state.load(state_file)
        self.record = self._records.setdefault(role, state.Record())
        self._diffs: list[dict[str, str]] = []
        self._replaced: dict[Path, str | None] = {}

    @property
    def pending(self) -> bool:
        """Whether any change has been noted."""
        return bool(self._diffs)

    def note(self, subject: str, before: str, after: str) -> None:
        """Report a change that the caller makes."""
        self._diffs.append(diff_entry(subject, _as_lines(before), _as_lines(after)))

    def own(self, kind: Kind, names: Iterable[str]) -> bool:
        """Record things as ours. Call it first, so that a killed run leaves nothing unrecorded."""
        owned: list[str] = getattr(self.record, kind)
        new = set(names) - set(owned)
        if new:
            owned[:] = sorted({*owned, *new})
            self.save()
        return bool(new)

    def save(self) -> None:
        if not self.check_mode:
            state.save(self._state_file, self._records)

    def disown(self, path: Path) -> None:
        if str(path) in self.record.files:
            self.record.files.remove(str(path))
            self.save()

    def forget(self, packages: Iterable[str]) -> None:
        """Take packages that are gone off the record."""
        gone = set(packages)
        if gone & {*self.record.packages, *self.record.holds}:
            for names in (self.record.packages, self.record.holds):
                names[:] = [name for name in names if name not in gone]
            self.save()

    def remove(self, path: Path) -> None:
        """Delete one of our own files for good."""
        if (before := read_text(path)) is not None:
            self.note(str(path), before, "")
            if not self.check_mode:
                path.unlink()
        self.disown(path)

    def write(self, path: Path, text: str, summary: str | None = None) -> bool:
        """Make one of our own files hold a text, and return whether it differed.

        The diff shows a summary in place of a content that is not for reading.
        """
        before = read_text(path)
        self.own("files", [str(path)])
        if before == text:
            return False
        self.note(str(path), "" if summary else before or "", summary or text)
        if not self.check_mode:
            self._replaced.setdefault(path, before)
            write_atomically(path, text)
        return True

    def edit(self, path: Path, text: str) -> None:
        """Make one of the admin's files hold a text. An undo empties a file that was not there."""
        before = read_text(path) or ""
        if before == text:
            return
        self.own("edited", [str(path)])
        self.note(str(path), before, text)
        if not self.check_mode:
            self._replaced.setdefault(path, before)
            write_atomically(path, text)

    def keep_writes(self) -> None:
        """Have `undo_writes` spare what has been written so far."""
        self._replaced.clear()

    def undo_writes(self) -> None:
        """Put back every file that `write` or `edit` changed."""
        for path, before in self._replaced.items():
            if before is None:
                path.unlink(missing_ok=True)
                self.disown(path)
            else:
                write_atomically(path, before)
        self._replaced.clear()

    def result(self, **values: Any) -> dict[str, Any]:
        return {"changed": bool(self._diffs), "diff": self._diffs, "warnings": self.warnings, **values}


def _as_lines(text: str) -> str:
    return text if not text or text.endswith("\n") else f"{text}\n"
