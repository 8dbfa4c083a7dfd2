"""Closes the toolkit of a migrated node once the last container that needs NVIDIA_VISIBLE_DEVICES has gone.

The controller plans the hardened config, as a node has no TOML parser. A unit writes it later.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from ..base import stored
from ..base.components import TOOLKIT_UNIT
from ..base.errors import GpunodeError
from ..base.files import HEADER, read_text, write_atomically
from ..base.names import some
from ..base.paths import PROGRAM_HOME, STATE_FILE
from ..host import reload_risk, systemd, unit_files
from ..host.changes import Changes
from . import dependents, settings
from .dependents import Dependents
from .settings import CONFIG

FILE = STATE_FILE.with_name("toolkit-closing.json")
_UNIT = f"""{HEADER}[Unit]
Description=Harden the NVIDIA Container Toolkit once no container needs NVIDIA_VISIBLE_DEVICES
ConditionPathExists={FILE}
StartLimitIntervalSec=0

[Service]
Type=notify
ExecStart={PROGRAM_HOME}/current/bin/gpunode toolkit close
Restart=on-failure
RestartSec=60
NoNewPrivileges=yes

[Install]
WantedBy=multi-user.target
"""


@dataclass(frozen=True)
class Closing:
    socket: str
    open_config: str
    """The text that `closed_config` was planned from."""
    closed_config: str
    needed_by: Dependents

    @classmethod
    def parse(cls, fields: dict[str, Any]) -> Closing:
        return cls(**{**fields, "needed_by": Dependents(**fields["needed_by"])})

    @property
    def text(self) -> str:
        return stored.render(asdict(self))


def read(path: Path = FILE) -> Closing | None:
    return stored.read(path, Closing.parse, "Delete it, and run migrate.yml again.")


def is_installed() -> bool:
    return (systemd.UNIT_DIRECTORY / TOOLKIT_UNIT).exists()


def schedule(changes: Changes, closing: Closing) -> None:
    """Have the node close the toolkit by itself. It cannot see workloads, so those wait for the next play."""
    by_itself, found = not closing.needed_by.workloads, read()
    if by_itself and not is_installed():
        unit_files.plan_reload(changes)
    # The unit keeps the list of containers up to date.
    if found is None or _without_containers(found) != _without_containers(closing):
        changes.write(FILE, closing.text, summary="(the hardened config, to be written later)")
    if by_itself:
        unit_files.ensure_unit(changes, TOOLKIT_UNIT, _UNIT, [str((PROGRAM_HOME / "current").resolve())])


def cancel(changes: Changes) -> None:
    """The unit does nothing without the file, so it is not worth a refusal where a reload is unsafe."""
    changes.remove(FILE)
    if is_installed() and not reload_risk.exposed():
        unit_files.remove_unit(changes, TOOLKIT_UNIT)


def review(path: Path = FILE, config: Path = CONFIG) -> Closing | None:
    """Look at the node, and store who still needs the variable. None if there is nothing left to do."""
    if (closing := read(path)) is None:
        return None
    if read_text(config) != closing.open_config:
        if settings.accepts(config).variable:
            raise GpunodeError(f"{config} has changed since its hardening was planned. Run site.yml.")
        path.unlink()
        return None
    found = dependents.find(closing.socket, closing.needed_by.containers)
    reviewed = replace(closing, needed_by=replace(found, workloads=closing.needed_by.workloads))
    # A runtime that is down hides containers, which must not be forgotten. A play may have written meanwhile.
    if reviewed != closing and not found.doubt and read(path) == closing:
        write_atomically(path, reviewed.text)
    return reviewed


def close(closing: Closing, path: Path = FILE, config: Path = CONFIG) -> None:
    write_atomically(config, closing.closed_config)
    path.unlink(missing_ok=True)


def outlook() -> str | None:
    """When an open toolkit is going to be closed, as words that follow "until". None if nothing will."""
    with suppress(GpunodeError):
        if closing := read():
            if workloads := closing.needed_by.workloads:
                return f"site.yml finds that these no longer need it: {some(workloads, 3)}"
            if systemd.status(TOOLKIT_UNIT).active:
                return f"these have ended: {some(closing.needed_by.names, 3) or 'the last containers'}"
    return None


def _without_containers(closing: Closing) -> Closing:
    return replace(closing, needed_by=Dependents(workloads=closing.needed_by.workloads))
