"""Tells a hung NVML call from a slow reading, and from a process that was paused."""

from __future__ import annotations

import inspect
import time
from typing import Any

# How often `stalled_for` has to be called while a reading is under way.
LOOK_SECONDS = 0.5


class Progress:
    """Stands in for the pynvml module, and notes when each call returns."""

    def __init__(self, nvml: Any) -> None:
        self._nvml = nvml
        self._mark = self._seen_mark = self._looked_at = time.monotonic()
        self._stalled = 0.0

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._nvml, name)

        def call(*arguments: Any, **options: Any) -> Any:
            try:
                return found(*arguments, **options)
            finally:
                self.mark()

        setattr(self, name, call if inspect.isroutine(found) else found)
        return getattr(self, name)

    def mark(self) -> None:
        """Start the count afresh."""
        self._mark = time.monotonic()

    def stalled_for(self) -> float:
        """The seconds that this process has run since a call last returned. One other thread asks.

        A look that comes late counts little: whatever held that thread up, such as SIGSTOP, a frozen
        cgroup or a busy interpreter, has also kept the caller from returning.
        """
        mark, now = self._mark, time.monotonic()
        if mark != self._seen_mark:
            self._seen_mark, self._looked_at, self._stalled = mark, mark, 0.0
        self._stalled += min(now - self._looked_at, 2 * LOOK_SECONDS)
        self._looked_at = now
        return self._stalled
