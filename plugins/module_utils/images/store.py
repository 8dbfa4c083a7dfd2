"""The contract that each place for images fulfils."""

from __future__ import annotations

import shutil
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Callable, Protocol

from ..host.changes import Changes
from ..host.space import Needs
from .model import Archive, Held, Image

IMPORT_SECONDS, REMOVAL_SECONDS = 7200, 600


class Store(Protocol):
    """Every failure is a GpunodeError."""

    def find(self, name: str) -> Held | None: ...

    def clean(self, changes: Changes) -> None:
        """Remove what a killed import has left."""

    def not_unpacked(self, images: Sequence[Image]) -> set[str]:
        """The names of those that `find` shows, though their layers have yet to be unpacked."""

    def shortcut(self, image: Image) -> Callable[[], None] | None:
        """Where the content is there, under another name or not unpacked, what finishes it."""

    def needs(self, images: Sequence[Image]) -> Needs:
        """What loading them takes. It refuses if a tool for that is missing."""

    def load(self, archive: Archive, images: Sequence[Image]) -> None:
        """Returns once `find` shows them. A name moves only to an image that is whole."""

    def pin(
        self, changes: Changes, new: Mapping[str, str], wanted: Collection[str], ours: Collection[str]
    ) -> None:
        """Keep the kubelet's garbage collection off them, and note what that changes.

        `ours` are all the names that are to stay pinned. This run is about the `wanted` among them, of which
        the `new` were not ours as they are. Each of those has the ID that it had, or an empty text.
        """

    def users(self, name: str) -> list[str]:
        """The running containers."""

    def remove(self, name: str, kept: Collection[str]) -> None:
        """Remove a name, and the content unless it has another tag or one of the names `kept`."""


@contextmanager
def scratch(path: Path) -> Iterator[None]:
    """A private directory for the length of an import. Its name is fixed, so that the next run finds it."""
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        yield
    finally:
        shutil.rmtree(path, ignore_errors=True)


def remove_scratch(changes: Changes, path: Path) -> None:
    if path.exists():
        changes.note(str(path), "an unfinished import", "")
        if not changes.check_mode:
            shutil.rmtree(path)
