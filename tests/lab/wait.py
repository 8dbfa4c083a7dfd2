"""Polling with a deadline."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def wait_until(what: str, probe: Callable[[], T], timeout: float = 60) -> T:
    """Call `probe` until it returns something true, and return that. Its exceptions pass through."""
    deadline = time.monotonic() + timeout
    pause = 0.02
    while not (result := probe()):
        if time.monotonic() >= deadline:
            raise TimeoutError(f"Gave up after {timeout:g} s waiting for {what}. Last answer: {result!r}.")
        time.sleep(pause)
        pause = min(pause * 2, 0.25)
    return result
