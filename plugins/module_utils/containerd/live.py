"""What the running daemon has in effect, and what it lacks of what is needed."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ..cri import client
from . import sockets

SPEC_DIR = "/var/run/cdi"
NRI_SOCKET = "/var/run/nri/nri.sock"
# The handler's options that decide whether a pod starts, with their defaults.
_OPTIONS = {"BinaryName": "", "SystemdCgroup": False}


def _canonical(path: str) -> str:
    return re.sub("^/var/run/", "/run/", posixpath.normpath(path))


def reads_our_specs(spec_dirs: Iterable[str]) -> bool:
    return _canonical(SPEC_DIR) in map(_canonical, spec_dirs)


def essentials(handler: Mapping[str, Any]) -> dict[str, Any]:
    """A handler's BinaryName and SystemdCgroup. The shim also takes kubespray's `systemdCgroup`."""
    options = {name.lower(): value for name, value in (handler.get("options") or {}).items()}
    return {name: options.get(name.lower(), default) for name, default in _OPTIONS.items()}


@dataclass(frozen=True)
class Live:
    cdi: bool
    spec_dirs: list[str]
    default_runtime: str
    handlers: dict[str, dict[str, Any]]
    """The essentials of each."""
    sockets: list[str]
    """Those that it listens on. CRI tells nothing about NRI, so its socket is the evidence."""

    @classmethod
    def ask(cls, address: str) -> Live | None:
        """None unless CRI answers."""
        config = client.config(address)
        if config is None:
            return None
        table = config.get("containerd") or {}
        return cls(
            cdi=bool(config.get("enableCDI")),
            spec_dirs=config.get("cdiSpecDirs") or [],
            default_runtime=table.get("defaultRuntimeName", ""),
            handlers={name: essentials(handler) for name, handler in (table.get("runtimes") or {}).items()},
            sockets=sockets.served_beside(address),
        )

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
            faults.append(f"no {SPEC_DIR} among its CDI folders")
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
