"""The Unix sockets of a runtime's process."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from ...base.files import read_text
from ...host.processes import PROC, server_pid

_LISTENING = "00010000"


def served_beside(address: str) -> list[str]:
    """Every path on which the server of this socket listens.

    It is read from /proc, because a runtime logs an error for each NRI client that only connects.
    """
    process = PROC / str(server_pid(address))
    held = set()
    for descriptor in process.glob("fd/*"):
        with suppress(OSError):
            held.add(str(descriptor.readlink()))
    rows = (line.split(None, 7) for line in (read_text(process / "net/unix") or "").splitlines())
    paths = {
        row[7] for row in rows if len(row) == 8 and row[3] == _LISTENING and f"socket:[{row[6]}]" in held
    }
    return sorted(path for path in paths if Path(path).is_socket())
