"""The controller's side of the node's lock: which run this is, and whether another one has ended."""

from __future__ import annotations

import multiprocessing
import os
import pwd
import socket
from contextlib import suppress
from pathlib import Path

from ...module_utils.base.errors import GpunodeError
from ...module_utils.host import processes
from ...module_utils.maintenance.lock import Run


def this_run() -> Run:
    """The run that this task is part of. Ansible forks a worker for each task from the run's process."""
    pid = (multiprocessing.parent_process() or multiprocessing.current_process()).pid or os.getpid()
    return Run(_controller(), pid, _start_time(pid) or 0, f"{_user()}@{socket.gethostname()}")


def has_ended(run: Run) -> bool:
    """Whether the run's process is known to be gone. That of another controller cannot be seen."""
    if run.controller != _controller():
        return False
    try:
        os.kill(run.pid, 0)
    except ProcessLookupError:
        return True
    except PermissionError:
        pass  # Another user's.
    return _start_time(run.pid) not in (None, run.start_time)


def _controller() -> str:
    """Containers of one machine, as AWX runs its jobs in, have PIDs of their own."""
    try:
        return f"{processes.boot_id()} {Path('/proc/self/ns/pid').readlink()}"
    except (OSError, GpunodeError):  # macOS has no /proc.
        return socket.gethostname()


def _start_time(pid: int) -> int | None:
    """None where /proc does not show the process, and -1 if it has ended and waits for its parent."""
    with suppress(GpunodeError):
        if start := processes.start_of(pid):
            return -1 if start.is_zombie else start.ticks
    return None


def _user() -> str:
    with suppress(KeyError):  # An execution environment may run under a UID with no name.
        return pwd.getpwuid(os.getuid()).pw_name
    return f"UID {os.getuid()}"
