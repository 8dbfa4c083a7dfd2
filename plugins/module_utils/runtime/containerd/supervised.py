"""A containerd that a distribution's own program runs as its child."""

from __future__ import annotations

import re
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ...base.errors import GpunodeError
from ...base.process import run
from ...host.processes import server_pid
from ..live import Features
from .binary import Binary
from .daemon import Daemon

# A server starts containerd only once its control plane is up.
_UNIT_SECONDS = 300
_CHILD_SECONDS = 60
# k0s acts when its folder has been quiet for this long.
_QUIET_SECONDS = 3
_POLL_SECONDS = 0.3
_DEATH = re.compile(r'level=fatal|msg="(containerd|panic): ')


class SupervisedDaemon(Daemon):
    """The unit's state says little: its start may wait for ever, or end before containerd runs."""

    def __init__(
        self,
        unit: str,
        config: str,
        binary: Binary,
        address: str | None,
        ctr: Sequence[str],
        watched: str | None = None,
        log: str | None = None,
    ) -> None:
        """A change in the folder `watched` has the program restart containerd alone."""
        super().__init__(unit, config, binary, address, ctr)
        self._watched = watched
        self._log = Path(log) if log else None
        self._logged = 0

    def _restart(self, needed: Features) -> str | None:
        with suppress(OSError):
            self._logged = self._log.stat().st_size if self._log else 0
        return self._by_itself(needed) if self._watched else self._with_the_unit(needed)

    def _by_itself(self, needed: Features) -> str | None:
        # The write may have been a killed run's, long ago.
        with tempfile.NamedTemporaryFile(dir=self._watched, prefix=".gpunode.", suffix=".tmp"):
            pass
        time.sleep(_QUIET_SECONDS)
        old, since = server_pid(self._address), time.time()
        deadline = time.monotonic() + _CHILD_SECONDS
        while time.monotonic() < deadline:
            if server_pid(self._address) not in (None, old):
                with suppress(GpunodeError):
                    return self._fault(needed)
            # The first may be of a process that began with the config before.
            if len(_DEATH.findall(self._output(since))) > 1:
                return "Its containerd ends soon after each start."
            time.sleep(_POLL_SECONDS)
        # Perhaps it was not restarted at all, and runs as it did.
        return self._fault(needed)

    def _with_the_unit(self, needed: Features) -> str | None:
        old, before = server_pid(self._address), self._state()["InvocationID"]
        run(["systemctl", "reset-failed", "--", self.unit], check=False)
        run(["systemctl", "restart", "--no-block", "--", self.unit])
        deadline = time.monotonic() + _UNIT_SECONDS
        first = None
        while time.monotonic() < deadline:
            state = self._state()
            if first is None and state["InvocationID"] not in ("", before):
                first = state["InvocationID"]
            gone = state["MainPID"] == "0" and state["SubState"] not in ("condition", "start-pre")
            if first and (gone or state["InvocationID"] != first):
                return "It ended soon after its start."
            if first and server_pid(self._address) not in (None, old):
                with suppress(GpunodeError):
                    if (fault := self._fault(needed)) or state["ActiveState"] == "active":
                        return fault
            time.sleep(_POLL_SECONDS)
        return f"It had not started, with containerd on {self._address}, after {_UNIT_SECONDS} s."

    def _output(self, since: float) -> str:
        output = super()._output(since)
        if self._log:
            with suppress(OSError), self._log.open("rb") as log:
                # One that is shorter than it was has been rotated.
                log.seek(self._logged if self._log.stat().st_size >= self._logged else 0)
                output += log.read().decode(errors="replace")
        return output
