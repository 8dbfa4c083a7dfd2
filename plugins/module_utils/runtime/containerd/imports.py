"""Finds the files that a config imports."""

from __future__ import annotations

import posixpath
import re
from pathlib import Path

_ARRAY = re.compile(
    r"""^[^\w\n]*imports["']?\s*=\s*\[((?:#[^\n]*\n|"[^"]*"|'[^']*'|[\s,])*)\]""", re.MULTILINE
)
_ENTRY = re.compile(r"""#[^\n]*|"([^"]*)"|'([^']*)'""")


def resolve(parent: str, entry: str) -> str:
    """An entry of `imports` as an absolute path or pattern."""
    return posixpath.normpath(posixpath.join(posixpath.dirname(parent), entry))


def guess(text: str) -> list[str]:
    """The entries of `imports`, as far as they can be told without a TOML parser, which nodes lack.

    The controller parses the file and asks again for any that this missed.
    """
    array = _ARRAY.search(re.sub(r"(?m)^[ \t]*#.*", "", text))
    return [
        double or single for double, single in _ENTRY.findall(array[1] if array else "") if double or single
    ]


def expand(pattern: str) -> list[str]:
    """As containerd does it: only a star makes a pattern, and it matches hidden files too."""
    if "*" not in pattern:
        return [pattern]
    relative = re.sub(r"\*+", "*", pattern).replace("[^", "[!").lstrip("/")
    return [str(path) for path in sorted(Path("/").glob(relative))]
