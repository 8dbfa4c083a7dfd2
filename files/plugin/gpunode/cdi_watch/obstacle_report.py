"""Publishes, for the device plugin, every reason why the node cannot deliver GPUs."""

from __future__ import annotations

import threading
from collections.abc import Iterable
from pathlib import Path

from ..module_utils.kubelet import obstacles
from ..module_utils.kubelet.obstacles import Obstacle


class ObstacleReport:
    """Joins what several sources say. Each may have a thread of its own."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._sources: dict[str, list[Obstacle]] = {}
        self._written: list[Obstacle] | None = None
        self._mutex = threading.Lock()

    def update(self, source: str, found: Iterable[Obstacle]) -> None:
        """Replace this source's obstacles. The file is written only if it differs or is gone."""
        with self._mutex:
            self._sources[source] = list(found)
            every = [it for each in self._sources.values() for it in each]
            if every != self._written or not self._path.exists():
                obstacles.write(self._path, every)
                self._written = every
