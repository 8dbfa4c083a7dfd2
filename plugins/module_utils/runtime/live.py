"""What a running daemon has in effect, and what it lacks of what is needed."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from ..base.paths import GENERATED_SPECS

SPEC_DIR = str(GENERATED_SPECS)
NRI_SOCKET = "/var/run/nri/nri.sock"


def _canonical(path: str) -> str:
    return re.sub("^/var/run/", "/run/", posixpath.normpath(path))


def reads_our_specs(spec_dirs: Iterable[str]) -> bool:
    return _canonical(SPEC_DIR) in map(_canonical, spec_dirs)


def handlers_in_use(default: str, handlers: Iterable[str]) -> list[str]:
    """The handlers that GPU pods can get: the default one, and `nvidia`."""
    return [name for name in handlers if name in (default, "nvidia")]


@dataclass(frozen=True)
class Live:
    cdi: bool
    spec_dirs: list[str]
    default_runtime: str
    handlers: dict[str, dict[str, Any]]
    """The essentials of each."""
    sockets: list[str]
    """Those that it listens on. CRI tells nothing about NRI, so its socket is the evidence."""
    untyped: list[str] = field(default_factory=list)
    """The handlers in use that have no runtime_type."""
    missing_programs: dict[str, str] = field(default_factory=dict)
    """For each handler in use whose program cannot be run, that program."""

    @property
    def faults(self) -> list[str]:
        """Why a handler in use cannot start a pod. Each text completes "It runs with"."""
        missing = [f"the missing program {it} in the handler {n}" for n, it in self.missing_programs.items()]
        return [*(f"no runtime_type in the handler {name}" for name in self.untyped), *missing]

    def serves(self, socket: str) -> bool:
        return _canonical(socket) in map(_canonical, self.sockets)


@dataclass(frozen=True)
class Features:
    """What has to work in the daemon. The defaults ask for nothing."""

    cri: bool = False
    cdi: bool = False
    nri_socket: str | None = None
    handlers: dict[str, dict[str, Any]] = field(default_factory=dict)
    """For each, those of its essentials that matter."""
    default_runtime: str | None = None

    def lacking(self, live: Live) -> list[str]:
        """Each text completes "It runs with"."""
        faults = []
        if self.cdi and not live.cdi:
            faults.append("CDI off")
        elif self.cdi and not reads_our_specs(live.spec_dirs):
            faults.append(f"no {SPEC_DIR} among its CDI directories")
        if self.nri_socket and not live.serves(self.nri_socket):
            faults.append(f"no NRI socket at {self.nri_socket}")
        for name, options in self.handlers.items():
            if name not in live.handlers:
                faults.append(f"no handler {name}")
                continue
            found = live.handlers[name]
            faults += [
                f"{key} = {found[key]!r} in the handler {name}"
                for key, value in options.items()
                if found[key] != value
            ]
        if self.default_runtime not in (None, live.default_runtime):
            faults.append(f"the default runtime {live.default_runtime}")
        return faults
