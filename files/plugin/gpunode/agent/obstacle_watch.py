"""Keeps the GPUs from new pods while the node could not deliver them."""

from __future__ import annotations

import logging
from pathlib import Path

from ..module_utils.base.errors import GpunodeError
from ..module_utils.base.files import version_of
from ..module_utils.kubelet import obstacles
from ..module_utils.kubelet.obstacles import Obstacle
from ..module_utils.plugin_config.model import Config

log = logging.getLogger(__name__)


class ObstacleWatch:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._version: object = None
        self._known: tuple[Obstacle, ...] = ()

    def affecting(self, config: Config) -> tuple[Obstacle, ...]:
        """The obstacles to this config's strategies. A file that is missing or unreadable names none."""
        if (version := version_of(self._path)) != self._version:
            self._version, self._known = version, ()
            try:
                self._known = obstacles.read(self._path)
            except GpunodeError as error:
                log.error("%s", error)
        way = obstacles.CDI if config.uses_cdi else obstacles.TOOLKIT
        return tuple(it for it in self._known if it.affects in (way, obstacles.ANY))
