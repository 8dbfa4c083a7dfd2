"""One run of the role: refuse or stage, then switch, load and prove, or else go back."""

from __future__ import annotations

from pathlib import Path

from ..base.errors import GpunodeError, telling
from ..base.locks import exclusive
from ..host import systemd
from ..host.changes import Changes
from ..maintenance import clients
from ..packages.model import BUILD_TIMEOUT
from ..runtime import reload_risk
from . import fabric, loading, modprobe, modules, secure_boot, services
from .context import Outcome, Situation, nouveau_reason
from .preview import preview
from .request import Request
from .rollback import go_back
from .secure_boot import UserKey

_ROLE = "nvidia_driver"
_LOCK = Path("/run/gpunode-driver.lock")


def ensure(
    check_mode: bool, request: Request, user_key: UserKey | None, socket: str | None, stage_only: bool = False
) -> tuple[Changes, Outcome]:
    """A dry run comes first, so a real one that it refuses has changed nothing."""

    def look(dry: bool) -> Situation:
        return Situation(Changes(_ROLE, dry), request, user_key, socket)

    if check_mode or request.preinstalled:
        case = look(dry=True)
        return case.changes, preview(case)
    # A run whose controller was interrupted may still be at work.
    with exclusive(_LOCK, BUILD_TIMEOUT, "Another run of the driver role", "Let it end."):
        case = look(dry=True)
        if preview(case).problems or case.outcome.undelivered or not case.changes.pending:
            return case.changes, case.outcome
        if case.changes.report.reloads_systemd:
            # Staging may install build tools, so here it is left until the node has been drained.
            if stage_only and reload_risk.exposed():
                case = look(dry=False)
                return case.changes, case.conclude()
            reload_risk.require_none()
        case = look(dry=False)
        if stage_only:
            if not (case.unenrolled or case.journal.installing):
                _stage(case)
                # The node may never be drained, and has to keep its pin then.
                case.changes.undo_writes()
            return case.changes, case.conclude()
        _perform(case)
        if request.stock and not case.outcome.stops:
            request.stock.empty()
        return case.changes, case.conclude()


def _perform(case: Situation) -> None:
    case.note_unfinished()
    if case.signing:
        secure_boot.ensure_key(case.changes, case.signing, usable=not case.unenrolled)
    if case.unenrolled:
        case.outcome.stops.append(secure_boot.enrolment_steps(case.unenrolled))
        return
    _stage(case)
    with telling(case.changes.report.warnings):
        _switch(case)


def _switch(case: Situation) -> None:
    changes, journal = case.changes, case.journal
    try:
        case.outcome.reboot = _make_way(case)
        _install(case)
        case.outcome.reboot = case.outcome.reboot or _load(case)
    except GpunodeError as error:
        raise GpunodeError(f"{error}\n{go_back(case)}".strip()) from error
    journal.end_install(changes)
    # After a failure from here on, the plugin stays off until a run has seen the driver and the fabric work.
    modprobe.ensure_initramfs(changes, case.node.kernels, case.initramfs_contents)
    if not case.outcome.reboot:
        _start_daemons(case)
        loading.resume(changes, journal)
    elif objection := case.reboot_objection():
        raise GpunodeError(f"{case.outcome.reboot} {objection}")
    journal.unproven = bool(case.outcome.reboot)
    journal.save(changes)


def _stage(case: Situation) -> None:
    if case.packages is None:
        return
    try:
        case.packages.settle(case.plan.switching)
        # Where a killed run has begun to install, there is no old driver left to spare.
        if not case.journal.installing:
            case.require_way_back(fresh=True)
        case.packages.stage(case.request.allow_reboot, case.plan.switching, trial=not case.journal.installing)
    except GpunodeError as error:
        if case.journal.installing:
            raise
        case.packages.remove_half_installed()
        case.changes.undo_writes()
        kept = f"\nThe node keeps driver {case.plan.current.version}." if case.plan.current else ""
        raise GpunodeError(f"{error}{kept}") from error


def _make_way(case: Situation) -> str | None:
    """Unload before any package changes, so that a refusal leaves no mismatch. Returns why to reboot."""
    purpose = case.reload
    if not purpose:
        return case.needs_next_kernel
    case.changes.note("loaded kernel modules", str(case.node.loaded), "loaded again")
    stuck = loading.release(case.changes, case.journal, case.socket, purpose)
    if stuck is None:
        return case.needs_next_kernel
    reason = (
        f"{purpose} needs a reboot, as the module {stuck} is in use and no process that holds it is found."
    )
    if not case.request.allow_reboot:
        raise GpunodeError(
            f"{reason} Stop what uses it, such as a display, or set gpunode_allow_reboot: true."
        )
    if objection := case.reboot_objection():
        raise GpunodeError(f"{reason} {objection}")
    case.journal.outdated = True
    case.journal.save(case.changes)
    return reason


def _install(case: Situation) -> None:
    packages, journal = case.packages, case.journal
    # First, as a package's script may load the modules.
    modprobe.write(case.changes, case.options, case.blacklist)
    if packages is None:
        return
    if packages.lacking and not journal.installing:
        journal.installing, journal.previous = True, case.plan.current
        journal.earlier_packages = sorted(
            set(case.changes.record.packages).intersection(case.manager.installed())
        )
        journal.source = packages.choice.kind.source
        journal.save(case.changes)
    packages.apply()
    packages.hold()


def _load(case: Situation) -> str | None:
    changes, journal, loaded = case.changes, case.journal, modules.loaded()
    # Any call of nvidia-smi loads the old module again while it is on the disk.
    stale = case.packages and loaded and loaded != case.packages.module
    if stale and (stuck := loading.release(changes, journal, case.socket, "Loading the new driver")):
        return (
            f"The old driver's module {stuck} was loaded again and is in use, so the new one needs a reboot."
        )
    if absent := modules.absent(case.outcome.modules):
        changes.note("loaded kernel modules", "", "\n".join(absent))
        journal.unproven |= "nvidia" in absent
        journal.save(changes)
    if squatter := loading.evict():
        return nouveau_reason(squatter)
    if case.node.squatters and modules.loaded():
        loading.adopt()
    loading.load(changes, journal, case.outcome.modules)
    if journal.unproven:
        fabric.require_answer()
    return None


def _start_daemons(case: Situation) -> None:
    bus, journal = case.node.bus, case.journal
    if bus.switched and not systemd.status(clients.FABRIC_MANAGER).active:
        journal.unproven = True
        journal.save(case.changes)
    services.ensure(case.changes, bus, case.request, ours=case.packages is not None)
    journal.stopped = [
        unit for unit in journal.stopped if unit != clients.PERSISTENCED or case.request.persistenced
    ]
    if bus.switched and journal.unproven:
        fabric.wait(case.request.fabric_timeout)
