"""Process ids that stay true after the kernel has reused the number."""

import os
import signal
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from .shell import read_text


@dataclass(frozen=True)
class Process:
    pid: int
    started: str  # The boot, and the clock tick within it.

    def alive(self) -> bool:
        return find(self.pid) == self

    def kill(self, number: signal.Signals = signal.SIGKILL) -> None:
        with suppress(ProcessLookupError):
            # The handle names one process for good, so nothing can change between check and signal.
            handle = os.pidfd_open(self.pid)
            try:
                if self.alive():
                    signal.pidfd_send_signal(handle, number)
            finally:
                os.close(handle)


def find(pid: int) -> Process | None:
    """The running process that has this id now."""
    stat = read_text(Path(f"/proc/{pid}/stat"))
    if not stat:
        return None
    fields = stat.rpartition(")")[2].split()
    state, threads, ticks = fields[0], fields[17], fields[19]
    if state in "ZX" and int(threads) <= 1:
        return None
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return Process(pid, f"{boot}+{ticks}")
