"""The service that follows the driver whether or not the device plugin runs. It writes no specs."""

from __future__ import annotations

import logging
import time
from pathlib import Path

from . import systemd
from .core import paths
from .core.cdi import device_nodes, spec_files
from .core.cdi.turn import turn
from .core.cdi.watch import Watch
from .core.errors import GpunodeError
from .specs import request_refresh

log = logging.getLogger(__name__)

_TICK_SECONDS = 1


class Keeper:
    """Acts on a change once two looks agree, so not in the middle of a repartitioning or an unloading."""

    def __init__(self, state_dir: Path, root: Path = Path("/")) -> None:
        self._state_dir, self._root = state_dir, root
        self._watch = Watch(root)
        self._handled = self._latest = self._watch.look()
        if self._handled:
            self._make_nodes()
            # Those may have gone stale while nothing watched. At boot there are none.
            if spec_files.plan_removals((), self._watch.folder):
                request_refresh(state_dir)

    def tick(self) -> None:
        earlier, self._latest = self._latest, self._watch.look()
        if self._latest is None:
            self._handled = None
        elif self._latest == earlier:
            if news := self._latest.news(self._handled):
                log.info("A change in %s", " and ".join(news))
                self._make_nodes()
                request_refresh(self._state_dir)
            self._handled = self._latest

    def _make_nodes(self) -> None:
        with turn(self._root):
            for path in device_nodes.repair(device_nodes.probed_nodes(self._root), self._root, dry_run=False):
                log.info("Created %s", path)


def run() -> None:
    keeper = Keeper(paths.PLUGIN_STATE)
    systemd.notify_ready()
    complaint = None
    while True:
        time.sleep(_TICK_SECONDS)
        try:
            keeper.tick()
            complaint = None
        except (GpunodeError, OSError) as error:
            if str(error) != complaint:
                complaint = str(error)
                log.error("%s", complaint)
