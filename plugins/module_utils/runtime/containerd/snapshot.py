"""The config files as they are on the node."""

from __future__ import annotations

import glob
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from ...base.errors import GpunodeError
from ..config_files import read_config
from . import imports

# What write_atomically leaves behind when it is killed.
_LEFTOVER = re.compile(r"\..+\.[a-z0-9_]{8}\.tmp")
_MOST_FILES = 256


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
            found = [root] if pattern == root else imports.expand(pattern)
            matches[pattern] = [path for path in found if not _LEFTOVER.fullmatch(Path(path).name)]
            for path in matches[pattern]:
                texts[path] = text = read_config(Path(path))
                if len(texts) > 1 + _MOST_FILES:
                    raise GpunodeError(
                        f"{root} imports more than {_MOST_FILES} files, which is the limit. Merge them, or "
                        "narrow its `imports`."
                    )
                queue += [imports.resolve(path, entry) for entry in imports.guess(text or "")]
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
