"""The file by which the NRI plugin tells `verify` how it is doing."""

from __future__ import annotations

import fcntl
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from ..base import status_files, stored
from ..base.errors import GpunodeError

DEFAULT = Path("/run/gpunode-nri/status.json")
_VERSION = 1
_FIX = "Run `systemctl restart gpunode-nri`."


@dataclass(frozen=True)
class NriStatus:
    """Containers are written namespace/pod/container."""

    connected: bool = False  # The runtime has synchronized the plugin, and so calls it.
    runtime: str = ""  # Its name and version.
    direct: bool = False  # The plugin applies the specs itself.
    missed: list[str] = field(default_factory=list)  # They asked for devices, run, and lack them.
    unclaimed: list[str] = field(default_factory=list)  # A key names them, and they have not been seen.
    problem: str = ""  # Why it is not connected.


def render(status: NriStatus) -> str:
    return stored.render(asdict(status), _VERSION)


def read(path: Path = DEFAULT) -> NriStatus | None:
    """The running plugin's status, or None if no process owns the file."""
    try:
        text = (path.is_file() and status_files.read(path, status_files.PLUGIN_RUNS)) or _read_flocked(path)
        if text is None:
            return None
        document = stored.decode(
            text,
            _VERSION,
            lambda it: GpunodeError(f"{path} has version {it}, and this release reads {_VERSION}. {_FIX}"),
        )
        return NriStatus(**document)
    except (status_files.StaleFileError, AttributeError, KeyError, TypeError, ValueError) as error:
        raise GpunodeError(f"{path} is damaged. {_FIX}") from error
    except OSError as error:
        raise GpunodeError(f"Cannot read {path}: {error.strerror}.") from error


def _read_flocked(path: Path) -> str | None:
    """The text of an earlier release's plugin, which may still run and which locks the file itself."""
    with suppress(FileNotFoundError, NotADirectoryError), path.open() as stream:
        try:
            fcntl.flock(stream, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return stream.read()
    return None
