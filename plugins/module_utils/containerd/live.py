"""Asks the running daemon what it has in effect."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..cri import client
from ..runtimes.live import Live
from . import sockets

# The handler's options that decide whether a pod starts, with their defaults.
_OPTIONS = {"BinaryName": "", "SystemdCgroup": False}


def essentials(handler: Mapping[str, Any]) -> dict[str, Any]:
    """A handler's BinaryName and SystemdCgroup. The shim also takes kubespray's `systemdCgroup`."""
    options = {name.lower(): value for name, value in (handler.get("options") or {}).items()}
    return {name: options.get(name.lower(), default) for name, default in _OPTIONS.items()}


def ask(address: str) -> Live | None:
    """None unless CRI answers."""
    config = client.config(address)
    if config is None:
        return None
    table = config.get("containerd") or {}
    return Live(
        cdi=bool(config.get("enableCDI")),
        spec_dirs=config.get("cdiSpecDirs") or [],
        default_runtime=table.get("defaultRuntimeName", ""),
        handlers={name: essentials(handler) for name, handler in (table.get("runtimes") or {}).items()},
        sockets=sockets.served_beside(address),
    )
