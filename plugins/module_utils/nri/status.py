"""The file by which the NRI plugin tells `verify` how it is doing.

The plugin locks each version before it renames it into place. A lock ends with its process, so the
file of a killed plugin is never believed.
"""

from __future__ import annotations

import fcntl
import json
import os
import tempfile
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import IO

from ..base.errors import GpunodeError
from ..base.files import make_folder

DEFAULT = Path("/run/gpunode-nri/status.json")
_VERSION = 1


@dataclass(frozen=True)
class Status:
    """Containers are written namespace/pod/container."""

    connected: bool = False  # The runtime has synchronized the plugin, and so calls it.
    runtime: str = ""  # Its name and version.
    direct: bool = False  # The plugin applies the specs itself.
    missed: list[str] = field(default_factory=list)  # They asked for devices, run, and lack them.
    unclaimed: list[str] = field(default_factory=list)  # A key names them, and they have not been seen.
    problem: str = ""  # Why it is not connected.


def publish(status: Status, path: Path) -> IO[str]:
    """Write the file. It is believed until the returned stream is closed. Raises OSError."""
    make_folder(path.parent)
    descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.", suffix=".tmp")
    stream = os.fdopen(descriptor, "w")
    try:
        fcntl.flock(stream, fcntl.LOCK_EX)
        os.fchmod(descriptor, 0o644)
        stream.write(json.dumps({"version": _VERSION, **asdict(status)}, indent=2) + "\n")
        stream.flush()
        Path(temporary).replace(path)
    except OSError:
        Path(temporary).unlink(missing_ok=True)
        stream.close()
        raise
    return stream


def read(path: Path = DEFAULT) -> Status | None:
    """The running plugin's status, or None if no process owns the file."""
    try:
        while True:
            with path.open("rb") as stream:
                if _is_locked(stream):
                    return _parse(stream.read(), path)
                # Otherwise the plugin has just replaced the version that was opened.
                if os.path.samestat(os.fstat(stream.fileno()), path.stat()):
                    return None
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise GpunodeError(f"Cannot read {path}: {error.strerror}.") from error


def _is_locked(stream: IO[bytes]) -> bool:
    """A shared lock, so that two who ask at once do not take each other for the plugin."""
    try:
        fcntl.flock(stream, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    return False


def _parse(data: bytes, path: Path) -> Status:
    fix = "Run `systemctl restart gpunode-nri`."
    try:
        document = json.loads(data)
        if (version := document.pop("version")) != _VERSION:
            raise GpunodeError(f"{path} has version {version}, and this release reads {_VERSION}. {fix}")
        return Status(**document)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise GpunodeError(f"{path} is damaged. {fix}") from error
