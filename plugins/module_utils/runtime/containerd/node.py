"""The two steps that containerd_config takes on a node: survey, then apply."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ...base.errors import GpunodeError
from ...base.packing import pack, unpack
from ...host import processes
from ...kubelet.allocations import CGROUPS, pod_cgroups
from .. import rollout
from ..change import Change
from ..config_files import is_missing, missing_paths, program_fault
from ..live import Features
from ..rollout import turn
from ..untried import ConfigHistory
from .binary import Binary
from .daemon import Daemon
from .snapshot import Snapshot
from .supervised import SupervisedDaemon


@dataclass(frozen=True)
class Order:
    """What the controller wants done."""

    # What the plan was made from.
    snapshot: Snapshot
    changes: list[Change]
    # For Binary.validate. Empty to skip that.
    trial: list[tuple[str, str]]
    restart: bool
    needed: Features
    # The handlers that the changes take away.
    dropped: Sequence[str] = ()
    # The files in which an edit of the admin's would take effect with our restart.
    inputs: Sequence[str] = ()

    def pack(self) -> str:
        return pack(asdict(self))

    @classmethod
    def unpack(cls, word: str) -> Order:
        fields = unpack(word)
        changes = [Change(**change) for change in fields["changes"]]
        snapshot, needed = Snapshot(**fields["snapshot"]), Features(**fields["needed"])
        return cls(**{**fields, "snapshot": snapshot, "changes": changes, "needed": needed})


@dataclass(frozen=True)
class Unit:
    """The arguments of Daemon that the caller names."""

    name: str
    address: str | None = None
    ctr: Sequence[str] = ()
    supervised: bool = False
    watched: str | None = None
    log: str | None = None


def _daemon(service: Unit | None, root: str, binary: Binary | None) -> Daemon | None:
    if not service:
        return None
    if not binary:
        raise GpunodeError("`service` needs the containerd binary, which is not on PATH. Set `executable`.")
    common = (service.name, root, binary, service.address, service.ctr)
    daemon = (
        SupervisedDaemon(*common, service.watched, service.log) if service.supervised else Daemon(*common)
    )
    daemon.check_config_path()
    return daemon


def survey(
    root: str, patterns: list[str], binary: Binary | None, service: Unit | None, source: str | None = None
) -> dict[str, Any]:
    """Everything that the plan depends on. Changes nothing.

    `source` is the file that the next start is decided by, if that is not `root`.
    """
    with turn(root):
        snapshot = Snapshot.take(root, patterns)
        daemon = _daemon(service, root, binary)
        live = daemon.live() if daemon else None
        unusable = live.missing_programs.values() if live else ()
        return {
            "snapshot": pack(asdict(snapshot)),
            "version": binary.version() if binary else None,
            "live": asdict(live) if live else None,
            "stopped": bool(daemon and daemon.stopped),
            "restart_owed": bool(daemon and rollout.is_pending(daemon.id)),
            "leftovers": bool(snapshot.leftovers()),
            "rejection": binary.rejection(source or root) if binary else None,
            "missing": [*missing_paths(snapshot.texts.values()), *unusable] if daemon else [],
            "cgroupfs": bool(live) and uses_cgroupfs(),
        }


def uses_cgroupfs(cgroups: Path = CGROUPS) -> bool:
    """Whether the pods' cgroups come from the kubelet's cgroupfs driver. Its systemd driver makes slices."""
    paths = pod_cgroups(cgroups).split()
    return bool(paths) and not any(path.endswith(".slice") for path in paths)


def _check_programs(needed: Features) -> None:
    """containerd starts well without a handler's program, and then no pod of that handler does."""
    for name, options in needed.handlers.items():
        if is_missing(program := options.get("BinaryName", "")):
            raise GpunodeError(f"{program_fault(name, program)} Nothing was changed.")


def apply(order: Order, binary: Binary | None, service: Unit | None, *, check_mode: bool) -> dict[str, Any]:
    root = order.snapshot.root
    with turn(root):
        if Snapshot.take(root, order.snapshot.matches) != order.snapshot:
            raise GpunodeError(f"{root} or a file that it imports changed while this task ran. Run it again.")
        daemon = _daemon(service, root, binary) if order.restart else None
        if daemon and daemon.stopped and not rollout.is_pending(daemon.id):
            # Someone stopped it on purpose. It reads the new config when they start it.
            daemon = None
        history = ConfigHistory(root, order.inputs, daemon.started_at() if daemon else None)
        if daemon:
            history.check(daemon.unit, rollout.pending_changes(daemon.id))
            daemon.check_restart_is_safe()
            daemon.check_unused(order.dropped)
        if service and not check_mode:
            _check_programs(order.needed)
        if binary and order.trial:
            binary.validate(order.trial)
        if not check_mode:
            for leftover in order.snapshot.leftovers():
                leftover.unlink(missing_ok=True)
            if service or processes.named("containerd"):
                history.note(order.changes)
            if daemon:
                rollout.write_and_restart(order.changes, daemon, order.needed)
                history.note_restart(order.changes)
            else:
                rollout.write(order.changes)
    return {"changed": True, "restarted": daemon is not None}
