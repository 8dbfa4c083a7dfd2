"""Running programs, as /proc shows them."""

from __future__ import annotations

import os
import socket
import struct
from dataclasses import dataclass
from pathlib import Path

from ..base.errors import GpunodeError
from ..base.files import read_text

PROC = Path("/proc")
_OWN_ANCESTORS: set[int] = set()


@dataclass(frozen=True)
class Process:
    argv: tuple[str, ...]
    executable: str
    unit: str | None

    def flag(self, *names: str) -> str | None:
        """The last value given as `--name value` or `--name=value`."""
        value = None
        for argument, following in zip(self.argv, (*self.argv[1:], None)):
            name, equals, joined = argument.partition("=")
            if name in names:
                value = joined if equals else following
        return value


@dataclass(frozen=True)
class ProcessStart:
    ticks: int
    """When the process started, in clock ticks since the boot."""
    is_zombie: bool


def boot_id() -> str:
    """What tells this boot from every other. It is empty where there is no /proc."""
    return (read_text(PROC / "sys/kernel/random/boot_id") or "").strip()


def start_of(pid: int) -> ProcessStart | None:
    """None where /proc does not show the process."""
    fields = (read_text(PROC / str(pid) / "stat") or "").rpartition(")")[2].split()
    return ProcessStart(int(fields[19]), fields[0] == "Z") if fields else None


def count_siblings_as_own() -> None:
    """Have `is_own` include all that this process's parent has started."""
    _OWN_ANCESTORS.add(os.getppid())


def is_own(pid: int, proc: Path = PROC) -> bool:
    """Whether a process is this one, or works beside it for the same request."""
    if pid == os.getpid():
        return True
    while _OWN_ANCESTORS and pid and pid not in _OWN_ANCESTORS:
        fields = (read_text(proc / f"{pid}/stat") or "").rpartition(")")[2].split()
        pid = int(fields[1]) if fields else 0
    return pid in _OWN_ANCESTORS


def named(name: str, proc: Path = PROC) -> Process | None:
    """The host's own process of this name. One inside a container, such as kind's, does not count."""
    for directory in proc.glob("[0-9]*"):
        try:
            if (directory / "comm").read_bytes().strip() != name.encode():
                continue
            pids = [
                line for line in (directory / "status").read_text().splitlines() if line.startswith("NSpid")
            ]
            if all(len(line.split()) == 2 for line in pids):
                return read(directory)
        except (OSError, GpunodeError):
            continue  # It ended while we looked.
    return None


def listening_on(path: str) -> Process | None:
    pid = server_pid(path)
    return None if pid is None else read(PROC / str(pid))


def server_pid(path: str) -> int | None:
    """The process that serves a Unix socket, if any does."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(5)
        try:
            connection.connect(path)
        except OSError:
            return None
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("3i"))
    return int(struct.unpack("3i", credentials)[0])


def read(directory: Path) -> Process:
    argv = tuple((read_text(directory / "cmdline") or "").rstrip("\0").split("\0"))
    try:
        executable = str((directory / "exe").readlink()).removesuffix(" (deleted)")
    except PermissionError:
        executable = argv[0]
    groups = (read_text(directory / "cgroup") or "").replace("\n", "/").split("/")
    return Process(argv, executable, next((g for g in reversed(groups) if g.endswith(".service")), None))
