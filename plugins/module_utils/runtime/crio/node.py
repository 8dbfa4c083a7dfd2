"""Reads CRI-O's config and daemon, and carries out what the controller has planned from that."""

from __future__ import annotations

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ...base.errors import GpunodeError
from ...base.process import search_path
from ...host.changes import Changes
from .. import rollout, untried
from ..config_files import Change, expanded, missing_paths
from ..live import Features, Live
from .binary import CrioBinary, Flags
from .daemon import CrioDaemon
from .files import CONFIG, DROP_IN, PINS, CrioFiles, DropIn


@dataclass(frozen=True)
class CrioInstallation:
    """Where a CRI-O and its config are."""

    path: str | None = None
    config_dir: str | None = None
    executable: str | None = None
    service: str | None = None
    """The unit that runs it. Without one, no daemon is asked or restarted."""
    address: str | None = None
    """The daemon's socket, where its config files name another than the usual one."""
    version: str | None = None
    """The release to plan for, in place of the binary's."""
    binary_version: str | None = None
    """What the binary has just said, so that it need not be run for that again."""


@dataclass(frozen=True)
class CrioReading:
    """Everything that a plan depends on. The files may hold secrets."""

    installation: CrioInstallation
    files: CrioFiles
    flags: Flags
    on_path: Mapping[str, str | None]
    """Where each program that a handler may name by its own name is on PATH."""
    version: str | None = None
    """The binary's, if there is one."""
    live: Live | None = None
    """None without a service, and while it does not answer."""
    stopped: bool = False
    restart_owed: bool = False
    """Whether an earlier run ended between its write and its restart."""
    rejection: str | None = None
    """Why the binary does not load the config."""
    missing: Sequence[str] = ()
    """The paths in the config that do not exist. Without a service they are not looked for."""


@dataclass(frozen=True)
class CrioUpdate:
    """What the controller wants done."""

    files: CrioFiles
    """What the plan was made from."""
    text: str | None
    """What our drop-in is to hold. None for no file."""
    validate: bool
    restart: bool
    expected: Live
    needed: Features
    """The part of that which was asked for."""
    default_root: str
    """The state directory of a handler that names none."""


def locate(path: str | None, directory: str | None, daemon: CrioDaemon | None) -> tuple[str, str]:
    """The root file and the drop-in directory. A unit's own flags decide, and the options have to agree."""
    if not daemon:
        root = Path(path or (Path(directory).parent / "crio.conf" if directory else CONFIG)).absolute()
        return str(root), str(Path(directory).absolute() if directory else root.with_name("crio.conf.d"))
    found = []
    for option, given, flag, default in (
        ("path", path, "config", CONFIG),
        ("config_dir", directory, "config-dir", f"{CONFIG}.d"),
    ):
        read = daemon.flags.get(flag, [default])[-1]
        if given and Path("/", read).resolve() != Path(given).resolve():
            raise GpunodeError(f"{daemon.unit} reads {read!r}, not {given}. Leave `{option}` out.")
        found.append(read and str(Path("/", read)))
    if not found[1]:
        raise GpunodeError(
            f"{daemon.unit} reads no drop-in directory. Take the empty --config-dir out of it."
        )
    return found[0], found[1]


def _find(at: CrioInstallation) -> tuple[CrioBinary | None, CrioDaemon | None]:
    return CrioBinary.find(at.executable), CrioDaemon(at.service, at.address) if at.service else None


def read(at: CrioInstallation) -> CrioReading:
    binary, daemon = _find(at)
    root, directory = locate(at.path and expanded(at.path), at.config_dir and expanded(at.config_dir), daemon)
    with rollout.config_lock(directory):
        status = daemon.status() if daemon else None
        files, flags = CrioFiles.read(root, directory), daemon.flags if daemon else {}
        unusable = status.live.missing_programs.values() if status else ()
        return CrioReading(
            installation=at,
            files=files,
            flags=flags,
            on_path={name: shutil.which(name, path=search_path()) for name in ("crun", "runc", "nvidia")},
            version=(at.binary_version or binary.version()) if binary else None,
            live=status.live if status else None,
            stopped=bool(daemon and daemon.stopped),
            restart_owed=bool(daemon and rollout.is_pending(daemon.id)),
            rejection=_rejection(binary, files, flags) if binary else None,
            missing=[*missing_paths(files.texts.values()), *unusable] if daemon else [],
        )


def _rejection(binary: CrioBinary, files: CrioFiles, flags: Flags) -> str | None:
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


def apply(changes: Changes, at: CrioInstallation, update: CrioUpdate) -> bool:
    """Validate, write and restart, and roll back if that fails. Returns whether it restarted."""
    (binary, daemon), files = _find(at), update.files
    before = files.texts.get(files.ours)
    edits: list[Change] = [DropIn(files.ours, before, update.text)] if before != update.text else []
    with rollout.config_lock(files.directory):
        if CrioFiles.read(files.root, files.directory).texts != files.texts:
            raise GpunodeError(
                f"CRI-O's config in {files.directory} changed while this task ran. Run it again."
            )
        if binary and update.validate:
            binary.validate(files.with_ours(update.text), daemon.flags if daemon else {})
        if daemon and not changes.check_mode:
            _check_programs(update.needed)
        # Someone may have stopped it on purpose. It reads the new config when they start it.
        if not update.restart or (daemon and daemon.stopped and not rollout.is_pending(daemon.id)):
            daemon = None
        inputs = [path for path in files.texts if Path(path).name not in (DROP_IN, PINS)]
        history = untried.ConfigHistory(files.directory, inputs, daemon.started_at() if daemon else None)
        if daemon:
            history.check(daemon.unit, ())
            daemon.check_restart_is_safe(update.expected, update.default_root)
        if not changes.check_mode:
            for leftover in files.leftovers:
                Path(leftover).unlink(missing_ok=True)
            if daemon:
                rollout.write_and_restart(edits, daemon, update.needed)
                history.note_restart(())
            else:
                rollout.write(edits)
    return rollout.report(changes, "CRI-O", bool(edits), daemon is not None)
