"""What a process and all its descendants cost, as the kernel counts it."""

import ctypes
import os
import time
from contextlib import suppress
from pathlib import Path

_LIBC = ctypes.CDLL(None)


def family(pid: int) -> list[int]:
    parents = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            parents[int(folder.name)] = int(_stat(int(folder.name))[1])
    members = [pid]
    for member in members:
        members.extend(child for child, parent in parents.items() if parent == member)
    return members


def resident_mib(pid: int) -> float:
    # Not statm, whose counters lag by some pages for each thread.
    rollups = (Path(f"/proc/{member}/smaps_rollup").read_text() for member in family(pid))
    return sum(int(text.partition("Rss:")[2].split()[0]) for text in rollups) / 1024


def threads(pid: int) -> int:
    return len(list(Path(f"/proc/{pid}/task").iterdir()))


def open_files(pid: int) -> int:
    return len(list(Path(f"/proc/{pid}/fd").iterdir()))


def cpu_seconds(pid: int) -> float:
    return sum(_own_seconds(member) + _ended_childrens_seconds(member) for member in family(pid))


def _own_seconds(pid: int) -> float:
    # /proc counts in steps of 10 ms, which is all that an idle plugin uses in ten seconds.
    clock = ctypes.c_int()
    if error := _LIBC.clock_getcpuclockid(pid, ctypes.byref(clock)):
        raise OSError(error, os.strerror(error))
    return time.clock_gettime(clock.value)


def _ended_childrens_seconds(pid: int) -> float:
    user, system = _stat(pid)[13:15]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def _stat(pid: int) -> list[str]:
    """The fields after the command's name, which may hold spaces."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
