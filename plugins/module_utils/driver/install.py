"""One run of the role: refuse or stage, then switch, load and prove, or else go back."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from ..base.components import DRIVER_UNIT
from ..base.errors import GpunodeError
from ..base.locks import exclusive
from ..base.report import Report
from ..host import systemd
from ..host.changes import Changes
from ..maintenance import clients
from ..packages.model import BUILD_TIMEOUT
from ..packages.offline_repository import PackageSupply
from ..runtime import reload_risk
from . import fabric, loading, modprobe, modules, secure_boot, services
from .context import DriverOutcome, Situation, nouveau_reason
from .preview import preview
from .request import Request
from .rollback import go_back
from .secure_boot import UserKey

ROLE = "nvidia_driver"
_LOCK = Path("/run/gpunode-driver.lock")


def ensure(
    changes: Changes,
    request: Request,
    supply: PackageSupply,
    user_key: UserKey | None,
    socket: str | None,
    unit: str,
) -> DriverOutcome:
    """Have the driver installed and loaded, and `unit` load it at every boot.

    A dry run comes first, so a real one that it refuses has changed nothing. With `request.drained`, a real
    run only fetches and tries the new driver. `socket` is the container runtime's.
    """
    with supply.opened(ROLE, changes.check_mode) as offline:
        request = replace(request, stock=offline)
        if changes.check_mode:
            outcome = preview(Situation(changes, request, user_key, socket))
        elif request.preinstalled:
            outcome = _dry_run(changes, request, user_key, socket).outcome
        else:
            # A run whose controller was interrupted may still be at work.
            with exclusive(_LOCK, BUILD_TIMEOUT, "Another run of the driver role", "Let it end."):
                outcome = _run(changes, request, user_key, socket)
    report = changes.report
    if outcome.problems:
        changes.report = Report(warnings=report.warnings, reloads_systemd=report.reloads_systemd)
        return outcome
    interrupted = outcome.undelivered or outcome.stops or outcome.reboot or request.drained
    if not request.preinstalled and (changes.check_mode or not interrupted):
        changes.keep_writes()
        systemd.ensure_unit(changes, DRIVER_UNIT, unit, ())
    return outcome


def _dry_run(changes: Changes, request: Request, user_key: UserKey | None, socket: str | None) -> Situation:
    """Preview a real run, which takes over only the warnings."""
    case = Situation(Changes(ROLE, check_mode=True), request, user_key, socket)
    preview(case)
    changes.warn(*case.changes.report.warnings)
    return case


def _run(changes: Changes, request: Request, user_key: UserKey | None, socket: str | None) -> DriverOutcome:
    tried = _dry_run(changes, request, user_key, socket)
    expected = tried.changes.report
    if tried.outcome.problems or tried.outcome.undelivered or not (expected.changed or expected.unrecorded):
        return tried.outcome
    changes.report.warnings.clear()
    # Staging may install build tools, so there it is left until the node has been drained.
    postponed = expected.reloads_systemd and request.drained and reload_risk.exposed()
    if expected.reloads_systemd and not postponed:
        reload_risk.require_none()
    case = Situation(changes, request, user_key, socket)
    if not request.drained:
        _perform(case)
        if request.stock and not case.outcome.stops:
            request.stock.empty()
    elif not (postponed or case.unenrolled or case.journal.installing):
        _stage(case)
        # The node may never be drained, and has to keep its pin then.
        changes.undo_writes()
    return case.conclude()


def _perform(case: Situation) -> None:
    case.note_unfinished()
    if case.signing:
        secure_boot.ensure_key(case.changes, case.signing, usable=not case.unenrolled)
    if case.unenrolled:
        case.outcome.stops.append(secure_boot.enrolment_steps(case.unenrolled))
        return
    _stage(case)
    case.summarize()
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
