"""Waits for a condition, or repeats an attempt, until a deadline."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from typing import TypeVar

T = TypeVar("T")


class Deadline:
    """A moment that lies some seconds after the object was made."""

    def __init__(self, seconds: float) -> None:
        self._end = time.monotonic() + seconds

    @property
    def remaining(self) -> float:
        """The seconds that are left. It is negative once the deadline has passed."""
        return self._end - time.monotonic()

    @property
    def expired(self) -> bool:
        return self.remaining <= 0

    def shorten(self, seconds: float) -> None:
        """Leave no more than this many seconds from now."""
        self._end = min(self._end, time.monotonic() + seconds)

    def attempts(self, pause: float = 0.5) -> Iterator[None]:
        """Yield at once, and again after each pause, until an attempt ends past the deadline."""
        yield
        while not self.expired:
            time.sleep(pause)
            yield

    def wait_until(self, condition: Callable[[], object], pause: float = 0.5) -> bool:
        """Return whether the condition came true in time. It is asked at least once."""
        return any(condition() for _ in self.attempts(pause))

    def retry(self, attempt: Callable[[], T], errors: tuple[type[Exception], ...], pause: float = 0.5) -> T:
        """Repeat an attempt while it raises one of `errors`. The first that begins too late is the last."""
        while not self.expired:
            try:
                return attempt()
            except errors:
                time.sleep(pause)
        return attempt()
