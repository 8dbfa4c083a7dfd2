"""The thread that keeps the view current, so that a slow kubelet never delays a health change."""

from __future__ import annotations

import os
import queue
import threading
import time
from contextlib import suppress
from typing import Callable

from ..daemon import path_watch
from ..health import quarantine
from ..health.monitor import Monitor
from ..module_utils.base.errors import GpunodeError
from ..module_utils.base.paths import MIG_LAYOUT, OBSTACLES
from ..module_utils.mig import pause
from ..module_utils.nri import reservations
from . import announcer, report
from .config_watch import ConfigWatch
from .planner import Planner

# A loop ticks while it waits for what cannot wake it. Otherwise it looks only for what inotify misses.
TICK_SECONDS = 0.5
REST_SECONDS = 5.0
_STUCK_SECONDS = 30


class Alarm:
    """Wakes a loop early. Unlike an Event it takes no lock, so a signal handler may ring it."""

    def __init__(self) -> None:
        self._rings: queue.SimpleQueue[None] = queue.SimpleQueue()

    def ring(self) -> None:
        self._rings.put(None)

    def sleep(self, seconds: float) -> None:
        with suppress(queue.Empty):
            self._rings.get(timeout=seconds)
            while True:  # One look answers all the rings so far.
                self._rings.get_nowait()


class Follower:
    def __init__(self, watch: ConfigWatch, on_change: Callable[[], None]) -> None:
        config = watch.first
        self._watch = watch
        self._on_change = on_change
        self._alarm = Alarm()
        self.monitor = Monitor(config, os.environ, self._alarm.ring)
        self.planner = Planner(config)
        self._beat = time.monotonic()
        self._threads: list[threading.Thread] = []

    def take_first_look(self) -> None:
        """Raises GpunodeError for what would make the plugin useless from its start."""
        report.note_start(self._watch.first.state_dir)
        self.monitor.start()
        self.planner.start(self.monitor.observation)

    def start(self) -> None:
        thread = threading.Thread(target=self._follow, name="follower", daemon=True)
        thread.start()
        config = self._watch.first
        paths = (
            config.file,
            *config.cdi_spec_dirs,
            MIG_LAYOUT,
            OBSTACLES,
            config.state_dir / quarantine.FILE,
            config.state_dir / reservations.FILE,
            config.state_dir / pause.FILE,
        )
        watching = path_watch.start(
            filter(None, (*paths, config.socket_folder)), self._wake_all, self._on_change
        )
        self._threads = [thread, announcer.start(self.planner), watching]

    def reload(self) -> None:
        self._watch.forget()
        self._alarm.ring()

    def note_metrics_problem(self, problem: str | None) -> None:
        self.planner.metrics_problem = problem
        self._alarm.ring()

    def failed(self) -> bool:
        return not all(thread.is_alive() for thread in self._threads)

    def responsive(self) -> bool:
        return self.monitor.alive() and time.monotonic() - self._beat < _STUCK_SECONDS

    def _wake_all(self) -> None:
        self._on_change()
        self.monitor.wake()
        self._alarm.ring()

    def _follow(self) -> None:
        while True:
            # Nothing tells of a pod's end.
            self._alarm.sleep(TICK_SECONDS if self.planner.view.waiting else REST_SECONDS)
            try:
                if config := self._watch.look():
                    self.monitor.look_for_library(config.library_roots)
                    self.planner.propose(config)
            except GpunodeError as error:
                self.planner.refuse(str(error))
            before, seen = self.planner.view, self.monitor.observation
            self.planner.update(seen)
            self.monitor.note_withdrawn(seen.changing)
            if self.planner.view is not before or seen.needs_restart:
                self._on_change()
            self._beat = time.monotonic()
