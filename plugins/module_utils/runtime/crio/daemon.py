"""The CRI-O daemon under systemd.

For its runtime settings it is restarted. A reload does not apply the NRI settings, forgets the handlers that
flags gave, and leaves the CDI directories in the live config as they were, so that nothing can confirm it.
"""

from __future__ import annotations

import time

from ...base.errors import GpunodeError
from ...base.process import last_lines
from ...base.waiting import Deadline
from ...host import systemd, unit_command
from .. import service, untried
from ..discovery import SOCKETS
from ..live import Features, Live
from . import restart_safety, status
from .binary import flags_of

_ANSWER_SECONDS = 60


class CrioDaemon:
    def __init__(self, unit: str, address: str | None = None) -> None:
        self.unit = unit
        command = unit_command.parse(service.show(unit, "CRI-O", "ControlGroup", *unit_command.PROPERTIES))
        self._properties = command.properties
        self.id = self._properties["Id"]
        self.stopped = self._properties["ActiveState"] == "inactive"
        self.flags = flags_of(command)
        self.address = address or self.flags.get("listen", [SOCKETS["crio"]])[-1]

    def status(self) -> status.CrioStatus | None:
        return status.ask(self.address)

    def started_at(self) -> float | None:
        return untried.started_at(self.address)

    def serves_cri(self) -> bool:
        return self.status() is not None

    def check_restart_is_safe(self, then: Live, default_root: str) -> None:
        mode, cgroup = self._properties["KillMode"], self._properties["ControlGroup"]
        if cgroup and mode not in ("process", "none") and (count := restart_safety.monitors_in(cgroup)):
            raise GpunodeError(
                f"{self.unit} has KillMode={mode} and holds {count} container monitor(s), so a restart would "
                "cut running containers off from their output and exit codes. Nothing was changed. "
                f"Drain the node, or set KillMode=process with `systemctl edit {self.unit}`."
            )
        if now := self.status():
            restart_safety.check_handlers(now.run_root, now.live, then, default_root)

    def restart(self, needed: Features) -> str | None:
        """Restart the unit and wait for it. Returns what is wrong with it, or None."""
        since = time.time()
        try:
            service.restart(self.unit)
            lacking = needed.lacking(self._await_answer()) if needed.cri else []
            fault = f"It runs with {' and '.join(lacking)}." if lacking else None
        except GpunodeError as error:
            fault = str(error)
        return f"{fault}\n{self._complaints(since)}".strip() if fault else None

    def _await_answer(self) -> Live:
        for _ in Deadline(_ANSWER_SECONDS).attempts():
            if answer := self.status():
                return answer.live
        raise GpunodeError(f"It does not answer on {self.address}.")

    def _complaints(self, since: float) -> str:
        lines = systemd.journal_since(self.unit, since, check=False).splitlines()
        marks = ("level=fatal", "is being ignored due to", "panic: ")
        return last_lines("\n".join(line for line in lines if any(mark in line for mark in marks)), 8)
