"""Waiting for another program to let go of the package manager's lock."""

from __future__ import annotations

import time

from ..base.errors import GpunodeError

LOCK_WAIT = 600
"""In seconds."""


class Patience:
    """It runs from when it is made."""

    def __init__(self) -> None:
        self._deadline = time.monotonic() + LOCK_WAIT

    def pause(self, detail: str) -> None:
        """Call it between two tries. `detail` is for the error, once the time is up."""
        if time.monotonic() > self._deadline:
            raise GpunodeError(
                f"Another program has held the package lock for {LOCK_WAIT} s. Let it end, and run the play "
                f"again.\n{detail}"
            )
        time.sleep(2)
