"""Process ids that stay true after the kernel has reused the number."""

import ctypes
import os
import signal
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from .shell import read_text

# By number, as some builds of Python, such as conda-forge's, have no functions for these.
_PIDFD_OPEN, _PIDFD_SEND_SIGNAL = 434, 424
_LIBC = ctypes.CDLL(None, use_errno=True)


def _system_call(*numbers: int) -> int:
    result: int = _LIBC.syscall(*map(ctypes.c_long, numbers))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


@dataclass(frozen=True)
class Process:
    pid: int
    started: str  # The boot, and the clock tick within it.

    def alive(self) -> bool:
        return find(self.pid) == self

    def kill(self, number: signal.Signals = signal.SIGKILL) -> None:
        with suppress(ProcessLookupError):
            # The handle names one process for good, so nothing can change between check and signal.
            handle = _system_call(_PIDFD_OPEN, self.pid, 0)
            try:
                if self.alive():
                    _system_call(_PIDFD_SEND_SIGNAL, handle, number, 0, 0)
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
