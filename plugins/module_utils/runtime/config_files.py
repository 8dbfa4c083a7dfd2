"""Reads and changes a runtime's config files on the node, and looks for the programs that they name."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from ..base.errors import GpunodeError
from ..base.files import read_text, version_of, write_atomically

_LARGEST_FILE = 1 << 20
_ABSOLUTE_PATH = re.compile(r"""=[ \t]*["'](/[^"'\n$\\{]*)["']""")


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


def expanded(path: str) -> str:
    """A path with `~` and variables filled in, as Ansible does for a module's option."""
    return os.path.expanduser(os.path.expandvars(path))  # noqa: PTH111


def absolute(path: str) -> str:
    """Links stay unresolved, because containerd looks for relative imports beside the link."""
    return os.path.abspath(expanded(path))  # noqa: PTH100


def read_config(path: Path) -> str | None:
    """A config file's text, or None where there is no such file. One that is too large is refused unread."""
    if version_of(path) and path.stat().st_size > _LARGEST_FILE:
        raise GpunodeError(
            f"{path} is larger than 1 MiB, the limit for a runtime's config file. Check that it is the "
            "right file, or split it."
        )
    return read_text(path)


def is_missing(program: str, search_path: str | None = None) -> bool:
    """Whether a handler's program cannot be run. A bare name is judged only if the daemon's PATH is known."""
    known = program.startswith("/") or (program and search_path)
    return bool(known) and not shutil.which(program, path=search_path)


def missing_paths(texts: Iterable[str | None]) -> list[str]:
    """The absolute paths in these configs that lead nowhere.

    Nodes have no TOML parser, so the controller decides which of them matter.
    """
    paths = {path for text in texts for path in _ABSOLUTE_PATH.findall(text or "")}
    return sorted(path for path in paths if "\0" not in path and not version_of(Path(path)))


def program_fault(handler: str, program: str) -> str:
    return (
        f"The handler {handler} runs {program}, which is not a program on the node, so no pod could start "
        "with it. Install that program, or correct or remove the handler."
    )
