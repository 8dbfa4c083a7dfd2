"""The signals of a long-running command."""

from __future__ import annotations

import signal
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
