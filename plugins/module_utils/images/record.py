"""The names that were imported. The state file would not do: it marks a node as one that has had GPUs."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from ..base import stored
from ..base.files import write_atomically
from ..base.paths import STATE_FILE

FILE = STATE_FILE.with_name("images.json")
_FIX = "Move the file away, and import all the images again."


def load(path: Path) -> dict[str, str]:
    """Each name's image ID."""
    return stored.read(path, lambda it: {name: str(id) for name, id in it["images"].items()}, _FIX) or {}


def save(path: Path, images: Mapping[str, str]) -> None:
    if not images:
        path.unlink(missing_ok=True)
        return
    write_atomically(path, stored.render({"images": dict(sorted(images.items()))}))
