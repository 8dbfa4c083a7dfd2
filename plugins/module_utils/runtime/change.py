"""A change to one config file, which can be taken back."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from ..base.files import read_text, write_atomically


@dataclass(frozen=True)
class Change:
    """One file's text before and after. None stands for no file."""

    path: str
    before: str | None
    after: str | None

    def make(self) -> None:
        self._put(self.after)

    def undo(self) -> bool:
        """Put the old text back. False if the file does not hold the new one, and so is left alone."""
        if read_text(Path(self.path)) != self.after:
            return False
        self._put(self.before)
        return True

    def _put(self, text: str | None) -> None:
        if text is None:
            Path(self.path).resolve().unlink(missing_ok=True)
        else:
            write_atomically(Path(self.path), text)
