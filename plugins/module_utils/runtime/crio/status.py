"""Asks the running daemon for its config.

`crio status config` makes the same request, but only from 1.28, and only while the files on disk parse.
"""

from __future__ import annotations

import http.client
import json
import re
import socket
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any

from ..config_files import is_missing
from ..live import Live, handlers_in_use

_HANDLER = re.compile(r'crio\.runtime\.runtimes\.(?:([\w-]+)|"([^"]*)")')


@dataclass(frozen=True)
class CrioStatus:
    live: Live
    run_root: str
    storage: str = ""
    """Its image store, as skopeo names one."""
    pinned_images: tuple[str, ...] = ()


def essentials(handler: dict[str, Any]) -> dict[str, Any]:
    """Which program runs a handler's containers, and where it keeps their state."""
    return {key: handler.get(key) or "" for key in ("runtime_path", "runtime_root")}


def _tables(text: str) -> dict[str, dict[str, Any]]:
    """Nodes have no TOML parser. CRI-O prints one value a line, and those that matter here as JSON would."""
    tables: dict[str, dict[str, Any]] = {}
    table: dict[str, Any] = {}
    for line in map(str.strip, text.splitlines()):
        if line.startswith("["):
            table = tables.setdefault(line.strip("[]"), {})
        else:
            key, _, value = line.partition(" = ")
            with suppress(ValueError):
                table[key] = json.loads(value)
    return tables


def parse(text: str) -> CrioStatus | None:
    tables = _tables(text)
    runtime, nri = tables.get("crio.runtime"), tables.get("crio.nri", {})
    if runtime is None:
        return None
    named = [(_HANDLER.fullmatch(name), table) for name, table in tables.items()]
    # CRI-O exits if it cannot listen on the NRI socket, so its word is enough.
    open_to_plugins = nri.get("enable_nri") and not nri.get("nri_disable_connections")
    default = runtime.get("default_runtime", "")
    handlers = {found[1] or found[2]: essentials(table) for found, table in named if found}
    programs = {name: handlers[name]["runtime_path"] for name in handlers_in_use(default, handlers)}
    live = Live(
        cdi="cdi_spec_dirs" in runtime,
        spec_dirs=runtime.get("cdi_spec_dirs", []),
        default_runtime=default,
        handlers=handlers,
        sockets=[nri["nri_listen"]] if open_to_plugins else [],
        missing_programs={name: program for name, program in programs.items() if is_missing(program)},
    )
    top, pins = tables.get("crio", {}), tables.get("crio.image", {}).get("pinned_images", ())
    return CrioStatus(live, top.get("runroot", ""), _storage(top), tuple(pins))


def _storage(top: dict[str, Any]) -> str:
    if not top.get("root"):
        return ""
    driver = f"{top['storage_driver']}@" if top.get("storage_driver") else ""
    # skopeo would split one with a comma. That is `mountopt`, which matters only to containers.
    options = ",".join(option for option in top.get("storage_option") or () if "," not in option)
    return f"[{driver}{top['root']}+{top['runroot']}{':' * bool(options)}{options}]"


def ask(address: str) -> CrioStatus | None:
    """None unless CRI-O answers."""
    with closing(http.client.HTTPConnection("crio")) as connection:
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.settimeout(20)
        try:
            connection.sock.connect(address)
            connection.request("GET", "/config")
            return parse(connection.getresponse().read().decode(errors="replace"))
        except (OSError, http.client.HTTPException):
            return None
