"""Catches the signals of a long-running command, and wakes its loops."""

from __future__ import annotations

import queue
import signal
from contextlib import suppress
from typing import Callable


def catch(
    on_stop: Callable[[], None] = lambda: None, on_reload: Callable[[], None] = lambda: None
) -> list[signal.Signals]:
    """A list that fills as stop signals arrive. The callbacks interrupt the main thread, so take no lock."""
    received: list[signal.Signals] = []

    def stop(number: int, frame: object) -> None:
        received.append(signal.Signals(number))
        on_stop()

    for each in (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT):
        signal.signal(each, stop)
    signal.signal(signal.SIGHUP, lambda number, frame: on_reload())
    return received


class Wakeup:
    """Wakes a loop early. Unlike an Event it takes no lock, so a signal handler may set it."""

    def __init__(self) -> None:
        self._calls: queue.SimpleQueue[None] = queue.SimpleQueue()

    def set(self) -> None:
        self._calls.put(None)

    def wait(self, seconds: float) -> None:
        with suppress(queue.Empty):
            self._calls.get(timeout=seconds)
            while True:  # One turn of the loop answers all the calls so far.
                self._calls.get_nowait()
