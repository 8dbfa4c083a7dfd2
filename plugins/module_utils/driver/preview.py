"""The dry run: every problem at once, and the diff of what a real run would do."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from ..base.errors import GpunodeError
from ..host import systemd
from ..maintenance import clients
from ..packages import family
from . import delivery, fabric, infiniband, modprobe, modprobe_rules, modules, secure_boot, services, space
from .context import DriverOutcome, Situation, nouveau_reason
from .request import PREFIX


def preview(case: Situation) -> DriverOutcome:
    if case.request.preinstalled:
        _check_preinstalled(case)
        return case.conclude()
    changes, outcome = case.changes, case.outcome
    case.note_unfinished()
    if case.signing:
        secure_boot.ensure_key(changes, case.signing, usable=not case.unenrolled)
    if case.unenrolled:
        outcome.stops.append(secure_boot.enrolment_steps(case.unenrolled))
    _packages(case)
    if not outcome.problems:
        with _collecting(case):
            outcome.undelivered = delivery.undelivered(case)
    if not case.unenrolled:
        case.summarize()
    _loading(case)
    modprobe.write(changes, case.options, case.blacklist)
    rebuilds = modprobe.stale(changes, case.initramfs_contents)
    modprobe.ensure_initramfs(changes, case.node.kernels, case.initramfs_contents)
    outcome.problems += _lacking_daemons(case)
    services.ensure(changes, case.node.bus, case.request, ours=case.packages is not None)
    outcome.problems += space.of_change(case, rebuilds_initramfs=rebuilds)
    outcome.problems += modprobe_rules.problems(outcome.modules)
    return case.conclude()


@contextmanager
def _collecting(case: Situation) -> Iterator[None]:
    try:
        yield
    except GpunodeError as error:
        case.outcome.problems.append(str(error))


def _packages(case: Situation) -> None:
    changes, packages = case.changes, case.packages
    if packages is None:
        with _collecting(case):
            infiniband.require(case.node, case.node.kernels[:1])
        return
    if not packages.choice.problems:
        with _collecting(case):
            packages.settle(case.plan.switching)
            if not case.journal.installing:
                case.require_way_back(fresh=False)
    if packages.lacking:
        systemd.plan_reload(changes)
        changes.note("driver", "", packages.choice.describe(packages.version))
        family.note(
            changes, packages.choice.family, case.node.packages, packages.version or packages.choice.version
        )
    with _collecting(case):
        if tools := packages.build_tools(case.request.allow_reboot, fresh=False):
            systemd.plan_reload(changes)
            changes.note("build tools", "", "\n".join(tools))
    with _collecting(case):
        if parts := packages.kernel_modules(fresh=False):
            systemd.plan_reload(changes)
            changes.note("kernel modules", "", "\n".join(parts))
    for kernel in packages.unbuilt():
        after = packages.version or packages.choice.version or "the newest"
        changes.note(f"nvidia module for {kernel}", str(case.node.on_disk[kernel] or ""), after)
    packages.hold()


def _loading(case: Situation) -> None:
    changes, node, outcome = case.changes, case.node, case.outcome
    outcome.reboot = case.needs_next_kernel
    for module, in_use in node.squatters.items():
        if in_use:
            outcome.reboot = nouveau_reason(module)
        else:
            changes.warn(f"{module} holds a GPU. It is idle, so the role nvidia_driver unloads it.")
    purpose = case.reload or services.imex_disturbance(changes, case.request)
    objection = case.busy(purpose) if purpose else None
    outcome.needs_idle = bool(purpose or outcome.reboot or case.journal.unproven)
    if outcome.reboot and not objection:
        objection = case.reboot_objection()
    outcome.problems += [objection] if objection else []
    outcome.reloads = bool(case.reload or case.journal.unproven)
    if case.reload:
        changes.note("loaded kernel modules", str(node.loaded), "loaded again")
    if absent := modules.absent(outcome.modules):
        changes.note("loaded kernel modules", "", "\n".join(absent))


def _lacking_daemons(case: Situation) -> Iterator[str]:
    request = case.request
    if request.imex and not (request.imex_nodes or services.IMEX_NODES.exists()):
        yield (
            "IMEX needs its peers. List the address of every node of the NVLink domain in "
            f"{PREFIX}imex_nodes."
        )
    for unit in () if case.packages else case.outcome.units:
        if unit != clients.PERSISTENCED and not systemd.status(unit).exists:
            yield (
                f"This node needs {unit}, and its driver was installed without it. Install that package at "
                "exactly the driver's version."
            )


def _check_preinstalled(case: Situation) -> None:
    node, problems = case.node, case.outcome.problems
    for module in node.squatters:
        problems.append(
            f"{module} holds a GPU. Blacklist it, rebuild the initramfs and reboot, or unset {PREFIX}state."
        )
    if node.loaded or node.module:
        for module in modules.absent(case.outcome.modules):
            problems.append(
                f"The kernel module {module} is not loaded, and with {PREFIX}state: preinstalled nothing "
                f"loads it. Run `modprobe {module.replace('_', '-')}`, and list it in /etc/modules-load.d."
            )
    if case.request.imex and not systemd.status(clients.IMEX).active:
        problems.append(f"{clients.IMEX} is not running. Start it, or unset {PREFIX}imex.")
    if node.bus.switched and not problems:
        with _collecting(case):
            fabric.wait(0)
