"""The node's side of an edit of the toolkit's config, which the controller plans."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..base.errors import GpunodeError
from ..base.files import read_text, write_atomically
from ..base.packing import pack, unpack
from ..host import space
from ..host.changes import Changes
from ..runtime.live import Live
from .settings import CONFIG, RECORD, Record, accepts, hidden_runtimes


def survey(runtime: Mapping[str, Any], config: Path = CONFIG, record: Path = RECORD) -> dict[str, Any]:
    return {
        "text": pack(read_text(config)),
        "accepts_variable": accepts(config).variable,
        "record": asdict(Record.read(record)),
        "hidden_runtimes": hidden_runtimes(runtime),
        "unwritable": space.problems(
            "the toolkit's config", [(it.parent, space.MIB) for it in (config, record)]
        ),
    }


def handlers(live: Live) -> list[str]:
    """Those that run the toolkit, with "" if the default one does. The GPU Operator's copy is not ours."""
    programs = {
        name: it.get("BinaryName") or it.get("runtime_path") or "" for name, it in live.handlers.items()
    }
    names = [
        name
        for name, program in programs.items()
        if "nvidia-container-runtime" in program and not program.startswith("/usr/local/nvidia/")
    ]
    return [*names, ""] if live.default_runtime in names else names


def edit(changes: Changes, order: str, config: Path = CONFIG, record: Path = RECORD) -> None:
    """`order` is the packed text before, text after and record."""
    before, after, fields = unpack(order)
    if read_text(config) != before:
        raise GpunodeError(f"{config} changed while it was being edited. Run the play again.")
    # Not `changes.write`: an install that fails would take the record back and leave the edit.
    changes.own("files", [str(record)])
    changes.own("edited", [str(config)])
    if not changes.check_mode:
        write_atomically(record, Record(**fields).text)
        write_atomically(config, after)
