"""Asks the running daemon what it has in effect."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...base.errors import GpunodeError
from ...base.files import read_text
from ...cri import client
from ...host.processes import PROC, server_pid
from ..config_files import is_missing
from ..live import Live, handlers_in_use

# The handler's options that decide whether a pod starts, with their defaults.
_OPTIONS = {"BinaryName": "", "SystemdCgroup": False}
_LISTENING = "00010000"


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
    default, handlers = table.get("defaultRuntimeName", ""), table.get("runtimes") or {}
    programs = {name: essentials(handlers[name])["BinaryName"] for name in handlers_in_use(default, handlers)}
    switch, search_path = config.get("enableCDI"), _search_path(address)
    return Live(
        # From 2.4 CDI is always on, and has no switch. 1.6 has neither the switch nor the directories.
        cdi="cdiSpecDirs" in config if switch is None else bool(switch),
        spec_dirs=config.get("cdiSpecDirs") or [],
        default_runtime=default,
        handlers={name: essentials(handler) for name, handler in handlers.items()},
        sockets=_served_beside(address),
        untyped=[name for name in programs if handlers[name].get("runtimeType") == ""],
        missing_programs={name: it for name, it in programs.items() if is_missing(it, search_path)},
    )


def _search_path(address: str) -> str | None:
    """The daemon's PATH, which its shims inherit. Only root may read it."""
    try:
        environment = read_text(PROC / str(server_pid(address)) / "environ") or ""
    except GpunodeError:
        return None
    return dict(item.partition("=")[::2] for item in environment.split("\0")).get("PATH")


def _served_beside(address: str) -> list[str]:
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
