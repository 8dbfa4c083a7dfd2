"""Reads containerd's config files, following their imports."""

from __future__ import annotations

import glob
import posixpath
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from ...base.errors import GpunodeError
from ..config_files import read_config

# What write_atomically leaves behind when it is killed.
_LEFTOVER = re.compile(r"\..+\.[a-z0-9_]{8}\.tmp")
_MOST_FILES = 256
_ARRAY = re.compile(
    r"""^[^\w\n]*imports["']?\s*=\s*\[((?:#[^\n]*\n|"[^"]*"|'[^']*'|[\s,])*)\]""", re.MULTILINE
)
_ENTRY = re.compile(r"""#[^\n]*|"([^"]*)"|'([^']*)'""")


@dataclass(frozen=True)
class Snapshot:
    root: str
    # None where there is no such file.
    texts: dict[str, str | None]
    # The paths that each import stands for.
    matches: dict[str, list[str]]

    @classmethod
    def take(cls, root: str, patterns: Iterable[str] = ()) -> Snapshot:
        """Read the root file, what it seems to import, and what these further patterns match."""
        texts: dict[str, str | None] = {}
        matches: dict[str, list[str]] = {}
        queue = [root, *patterns]
        for pattern in queue:
            if pattern in matches:
                continue
            found = [root] if pattern == root else _expand(pattern)
            matches[pattern] = [path for path in found if not _LEFTOVER.fullmatch(Path(path).name)]
            for path in matches[pattern]:
                texts[path] = text = read_config(Path(path))
                if len(texts) > 1 + _MOST_FILES:
                    raise GpunodeError(
                        f"{root} imports more than {_MOST_FILES} files, which is the limit. Merge them, or "
                        "narrow its `imports`."
                    )
                queue += [resolve(path, entry) for entry in _guess_imports(text or "")]
        return cls(root, texts, matches)

    def leftovers(self) -> list[Path]:
        """The temporary files of a killed run. An import such as conf.d/* would load them."""
        targets = [Path(path).resolve() for path in self.texts]
        return [
            path
            for target in targets
            for path in target.parent.glob(f".{glob.escape(target.name)}.*.tmp")
            if _LEFTOVER.fullmatch(path.name)
        ]


def resolve(parent: str, entry: str) -> str:
    """An entry of `imports` as an absolute path or pattern."""
    return posixpath.normpath(posixpath.join(posixpath.dirname(parent), entry))


def _guess_imports(text: str) -> list[str]:
    """The entries of `imports`, as far as they can be told without a TOML parser, which nodes lack.

    The controller parses the file and asks again for any that this missed.
    """
    array = _ARRAY.search(re.sub(r"(?m)^[ \t]*#.*", "", text))
    return [
        double or single for double, single in _ENTRY.findall(array[1] if array else "") if double or single
    ]


def _expand(pattern: str) -> list[str]:
    """As containerd does it: only a star makes a pattern, and it matches hidden files too."""
    if "*" not in pattern:
        return [pattern]
    relative = re.sub(r"\*+", "*", pattern).replace("[^", "[!").lstrip("/")
    return [str(path) for path in sorted(Path("/").glob(relative))]
