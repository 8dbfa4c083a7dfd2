"""The two steps that crio_config takes on a node: survey, then apply."""

from __future__ import annotations

import shutil
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ...base.errors import GpunodeError
from ...base.packing import pack, unpack
from ...base.process import search_path
from .. import rollout, untried
from ..change import Change
from ..config_files import missing_paths
from ..live import Features, Live
from ..rollout import turn
from .binary import Binary
from .daemon import Daemon
from .files import CONFIG, DROP_IN, PINS, DropIn, Files
from .flags import Flags


@dataclass(frozen=True)
class Order:
    """What the controller wants done."""

    files: Files
    """What the plan was made from."""
    text: str | None
    """What our drop-in is to hold. None for no file."""
    validate: bool
    restart: bool
    expected: Live
    needed: Features
    """The part of that which was asked for."""
    default_root: str
    """The state folder of a handler that names none."""

    def pack(self) -> str:
        return pack(asdict(self))

    @classmethod
    def unpack(cls, word: str) -> Order:
        fields = unpack(word)
        inner = {"files": Files, "expected": Live, "needed": Features}
        return cls(**{**fields, **{name: kind(**fields[name]) for name, kind in inner.items()}})


def locate(path: str | None, folder: str | None, daemon: Daemon | None) -> tuple[str, str]:
    """The root file and the drop-in folder. A unit's own flags decide, and the options have to agree."""
    if not daemon:
        root = Path(path or (Path(folder).parent / "crio.conf" if folder else CONFIG)).absolute()
        return str(root), str(Path(folder).absolute() if folder else root.with_name("crio.conf.d"))
    found = []
    for option, given, flag, default in (
        ("path", path, "config", CONFIG),
        ("config_dir", folder, "config-dir", f"{CONFIG}.d"),
    ):
        read = daemon.flags.get(flag, [default])[-1]
        if given and Path("/", read).resolve() != Path(given).resolve():
            raise GpunodeError(f"{daemon.unit} reads {read!r}, not {given}. Leave `{option}` out.")
        found.append(read and str(Path("/", read)))
    if not found[1]:
        raise GpunodeError(f"{daemon.unit} reads no drop-in folder. Take the empty --config-dir out of it.")
    return found[0], found[1]


def survey(
    path: str | None, folder: str | None, binary: Binary | None, daemon: Daemon | None
) -> dict[str, Any]:
    """Everything that the plan depends on. Changes nothing."""
    root, folder = locate(path, folder, daemon)
    with turn(folder):
        status = daemon.status() if daemon else None
        files, flags = Files.read(root, folder), daemon.flags if daemon else {}
        unusable = status.live.missing_programs.values() if status else ()
        return {
            "files": pack(asdict(files)),
            "version": binary.version() if binary else None,
            "flags": flags,
            "on_path": {name: shutil.which(name, path=search_path()) for name in ("crun", "runc", "nvidia")},
            "live": asdict(status.live) if status else None,
            "stopped": bool(daemon and daemon.stopped),
            "restart_owed": bool(daemon and rollout.is_pending(daemon.id)),
            "rejection": _rejection(binary, files, flags) if binary else None,
            "missing": [*missing_paths(files.texts.values()), *unusable] if daemon else [],
        }


def _rejection(binary: Binary, files: Files, flags: Flags) -> str | None:
    try:
        binary.validate(files.texts, flags)
    except GpunodeError as error:
        return str(error)
    return None


def _check_programs(needed: Features) -> None:
    for name, handler in needed.handlers.items():
        if (program := handler.get("runtime_path")) and not Path(program).exists():
            raise GpunodeError(
                f"The handler {name} would run {program}, which is not on the node. CRI-O drops such a "
                "handler, and does not start if it is the default. Nothing was changed. "
                "Install the NVIDIA Container Toolkit first, or correct that path."
            )


def apply(order: Order, binary: Binary | None, daemon: Daemon | None, *, check_mode: bool) -> dict[str, Any]:
    files = order.files
    before = files.texts.get(files.ours)
    changes: list[Change] = [DropIn(files.ours, before, order.text)] if before != order.text else []
    with turn(files.folder):
        if Files.read(files.root, files.folder).texts != files.texts:
            raise GpunodeError(f"CRI-O's config in {files.folder} changed while this task ran. Run it again.")
        if binary and order.validate:
            binary.validate(files.with_ours(order.text), daemon.flags if daemon else {})
        if daemon and not check_mode:
            _check_programs(order.needed)
        # Someone may have stopped it on purpose. It reads the new config when they start it.
        if not order.restart or (daemon and daemon.stopped and not rollout.is_pending(daemon.id)):
            daemon = None
        inputs = [path for path in files.texts if Path(path).name not in (DROP_IN, PINS)]
        history = untried.ConfigHistory(files.folder, inputs, daemon.started_at() if daemon else None)
        if daemon:
            history.check(daemon.unit, ())
            daemon.check_restart_is_safe(order.expected, order.default_root)
        if not check_mode:
            for leftover in files.leftovers:
                Path(leftover).unlink(missing_ok=True)
            if daemon:
                rollout.write_and_restart(changes, daemon, order.needed)
                history.note_restart(())
            else:
                rollout.write(changes)
    return {"changed": bool(changes or daemon or files.leftovers), "restarted": daemon is not None}
