"""What a process and all its descendants cost, as the kernel counts it."""

import ctypes
import mmap
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_LIBC = ctypes.CDLL(None)
_PRESENT_FILE_PAGE = 1 << 63 | 1 << 61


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


def proportional_mib(*pids: int) -> float:
    """The sum of the proportional set sizes that these would have if nothing else ran.

    The kernel's own figure would give a share of Python and gRPC to the benchmark, which has them loaded too.
    """
    members = [member for pid in pids for member in family(pid)]
    rollups = (Path(f"/proc/{member}/smaps_rollup").read_text() for member in members)
    anonymous_kib = sum(int(text.partition("Anonymous:")[2].split()[0]) for text in rollups)
    file_pages = {page for member in members for page in _file_pages(member)}
    return anonymous_kib / 1024 + len(file_pages) * mmap.PAGESIZE / 2**20


def _file_pages(pid: int) -> Iterator[tuple[str, str, int]]:
    """The device, inode and number of each page of a file that the process has in memory."""
    with Path(f"/proc/{pid}/pagemap").open("rb") as pagemap:
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            span, _, offset, device, inode = line.split()[:5]
            if inode != "0":
                first, end = (int(address, 16) // mmap.PAGESIZE for address in span.split("-"))
                entries = memoryview(os.pread(pagemap.fileno(), 8 * (end - first), 8 * first)).cast("Q")
                for number, entry in enumerate(entries, int(offset, 16) // mmap.PAGESIZE):
                    if entry & _PRESENT_FILE_PAGE == _PRESENT_FILE_PAGE:
                        yield device, inode, number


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
