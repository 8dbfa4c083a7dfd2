"""The service that follows the driver, its files and the runtime. It writes no specs."""

from __future__ import annotations

import logging
import threading
import time
from pathlib import Path
from typing import Callable

from ..agent.specs import request_refresh
from ..daemon import notify
from ..module_utils.base import paths
from ..module_utils.base.errors import GpunodeError
from ..module_utils.cdi import device_nodes, spec_files
from ..module_utils.cdi.file_watch import FileWatch
from ..module_utils.cdi.watch import Watch
from ..module_utils.kubelet.obstacles import Obstacle
from .obstacle_report import ObstacleReport
from .runtime_watch import Runtime, RuntimeWatch

log = logging.getLogger(__name__)

_TICK_SECONDS = 1.0
_RUNTIME_TICK_SECONDS = 0.5


class Keeper:
    """Acts on a change once two looks agree, so not in the middle of a repartitioning or an unloading."""

    def __init__(self, state_dir: Path, root: Path = Path("/")) -> None:
        self._state_dir, self._root = state_dir, root
        self._watch = Watch(root)
        self._files = FileWatch(self._watch.folder, root)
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
            return
        settled = self._latest == earlier
        news = self._latest.news(self._handled) if settled else []
        if news:
            self._make_nodes()
        if self._files.look(self._latest.driver):
            news.append("the driver's files")
        if news:
            log.info("A change in %s", " and ".join(news))
            request_refresh(self._state_dir)
            self._files.settle()
        if settled:
            self._handled = self._latest

    def obstacles(self) -> list[Obstacle]:
        return list(self._files.obstacles()) if self._latest else []

    def _make_nodes(self) -> None:
        with spec_files.spec_lock(self._root):
            for path in device_nodes.repair(device_nodes.probed_nodes(self._root), self._root, dry_run=False):
                log.info("Created %s", path)


def run(runtime: Runtime | None) -> None:
    keeper, report = Keeper(paths.PLUGIN_STATE), ObstacleReport(paths.OBSTACLES)
    # The runtime's start waits for this.
    notify.notify_ready()

    def follow_driver() -> None:
        keeper.tick()
        report.update("driver", keeper.obstacles())

    loops = [(follow_driver, _TICK_SECONDS)]
    if runtime:
        watch = RuntimeWatch(runtime)
        loops.append((lambda: report.update("runtime", watch.obstacles()), _RUNTIME_TICK_SECONDS))
    # A thread each, so that a hung runtime delays no device node.
    ended = threading.Event()
    for loop in loops:
        threading.Thread(target=_repeat, args=(*loop, ended), daemon=True).start()
    ended.wait()
    raise GpunodeError("Stopping, because a part of the node is no longer watched. See above for why.")


def _repeat(step: Callable[[], None], seconds: float, ended: threading.Event) -> None:
    complaint = None
    while not ended.is_set():
        time.sleep(seconds)
        try:
            step()
            complaint = None
        except (GpunodeError, OSError) as error:
            if str(error) != complaint:
                complaint = str(error)
                log.error("%s", complaint)
        except Exception:
            log.exception("The watch has failed")
            ended.set()
