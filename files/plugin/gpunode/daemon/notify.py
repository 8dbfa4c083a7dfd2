"""Tells systemd how the service is doing (sd_notify)."""

from __future__ import annotations

import logging
import os
import socket
import time
from contextlib import suppress
from pathlib import Path
from typing import Callable

from ..module_utils.base.paths import HEARTBEAT_VARIABLE

log = logging.getLogger(__name__)

_HEARTBEAT_SECONDS = 10


def notify_ready() -> None:
    _notify("READY=1")


def notify_status(text: str) -> None:
    """Set the line that `systemctl status` shows."""
    _notify("STATUS=" + " ".join(text.splitlines()))


class Watchdog:
    """Tells systemd that the service lives, often enough for the unit's WatchdogSec.

    In a pod, it renews the file that the liveness probe looks at.
    """

    def __init__(self, responsive: Callable[[], bool]) -> None:
        self._responsive = responsive
        microseconds = os.environ.get("WATCHDOG_USEC", "")
        self.interval = int(microseconds) / 4e6 if microseconds.isdigit() else None
        self._due = 0.0
        self._file = os.environ.get(HEARTBEAT_VARIABLE)
        if self._file:
            self.interval = _HEARTBEAT_SECONDS

    def feed(self) -> None:
        if self.interval is not None and time.monotonic() >= self._due and self._responsive():
            self._due = time.monotonic() + self.interval
            _notify("WATCHDOG=1")
            if self._file:
                # The probe fails by itself then.
                with suppress(OSError):
                    Path(self._file).touch()


def _notify(message: str) -> None:
    address = os.environ.get("NOTIFY_SOCKET")
    if not address:
        return
    if address.startswith("@"):
        address = "\0" + address[1:]
    try:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
            sender.settimeout(1)
            sender.sendto(message.encode(errors="replace"), address)
    except OSError as error:
        log.warning("Cannot notify systemd: %s", error)
