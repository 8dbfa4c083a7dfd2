"""The contract that each place for images fulfils."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Callable, Protocol

from ..node.changes import Changes
from ..node.space import Needs
from .cri_images import Held
from .model import Archive, Image

IMPORT_SECONDS = 7200


class Store(Protocol):
    """Every failure is a GpunodeError."""

    def find(self, name: str) -> Held | None: ...

    def shortcut(self, image: Image) -> Callable[[], None] | None:
        """Where the content is there under another name, what gives it this one."""

    def needs(self, images: Sequence[Image]) -> Needs:
        """What loading them takes. It refuses if a tool for that is missing."""

    def load(self, archive: Archive, images: Sequence[Image]) -> None:
        """Returns once `find` shows them."""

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
