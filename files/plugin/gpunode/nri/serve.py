"""The main loop of `gpunode nri`: reconnecting, the signals, systemd and the status file."""

from __future__ import annotations

import logging
import time
from pathlib import Path

from ..daemon import notify, signals
from ..module_utils.base.errors import GpunodeError
from ..module_utils.base.files import version_of
from ..module_utils.base.status_files import PLUGIN_RUNS, StatusFile
from ..module_utils.nri import status
from ..module_utils.nri.status import NriStatus
from .connection import converse
from .flags import Settings
from .service import NriService
from .wire import ProtocolError

log = logging.getLogger(__name__)

# Containers that are created before the plugin is back get no devices, so it looks often.
_RETRY_SECONDS = 0.025
_LONGEST_RETRY_SECONDS = 1.0
_REWRITE_SECONDS = 2


def serve(settings: Settings) -> None:
    """Stay connected to the runtime until a signal says to stop."""
    stop_signals = signals.catch()  # The call in hand is answered first.
    service, reporter = NriService(settings), _Reporter(settings.status_file)
    watchdog = notify.Watchdog(lambda: True)
    problem, pause = f"Connecting to {settings.socket}.", _RETRY_SECONDS

    def go_on() -> bool:
        reporter.report(service.status("" if service.synchronized else problem))
        watchdog.feed()
        return not stop_signals

    service.warm_up()
    go_on()
    # Not only once connected, because at boot the runtime starts after this unit.
    notify.notify_ready()
    while go_on():
        try:
            converse(settings, service, go_on)
        except (OSError, ProtocolError) as error:
            problem = _problem(error, settings.socket)
            # A runtime that is there and turns the plugin away logs each attempt.
            patient = service.synchronized or isinstance(error, (FileNotFoundError, ConnectionRefusedError))
            pause = _RETRY_SECONDS if patient else min(pause * 2, _LONGEST_RETRY_SECONDS)
            service.disconnected()
            if go_on():
                time.sleep(pause)
    log.info("Stopping on %s", stop_signals[0].name)


def _problem(error: Exception, socket: Path) -> str:
    if not isinstance(error, OSError):
        return str(error)
    fix = "Run as root." if isinstance(error, PermissionError) else "Check that the runtime runs with NRI on."
    return f"Waiting for {socket}: {error.strerror or error}. {fix}"


class _Reporter:
    """Keeps the journal, systemd and the status file up to date. No failure reaches the caller."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._status: NriStatus | None = None
        self._line = ""
        self._file = StatusFile(path, PLUGIN_RUNS)
        self._written: object = None  # The file's version after the last write, unless that failed.
        self._due = 0.0

    def report(self, new: NriStatus) -> None:
        if new != self._status or (time.monotonic() >= self._due and self._is_lost()):
            self._write(new)
        how = "applies the CDI specs itself" if new.direct else "passes CDI devices by name"
        line = f"Connected to {new.runtime}; the plugin {how}" if new.connected else new.problem
        if line != self._line:
            log.log(logging.WARNING if self._line and not new.connected else logging.INFO, "%s", line)
            notify.notify_status(line)
            self._line = line

    def _is_lost(self) -> bool:
        self._due = time.monotonic() + _REWRITE_SECONDS
        return self._written is None or version_of(self._path) != self._written

    def _write(self, new: NriStatus) -> None:
        try:
            self._file.publish(status.render(new))
            self._written = version_of(self._path)
        except (GpunodeError, OSError) as error:
            if self._written or self._status is None:
                log.warning(
                    "Cannot write %s: %s. Pods are served, but `verify` will take the plugin for stopped. "
                    "Correct --status-file.",
                    self._path,
                    getattr(error.__cause__ or error, "strerror", error),
                )
            self._file.close()
            self._written = None
        self._status = new
