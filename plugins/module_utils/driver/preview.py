"""Makes the dry run: every problem at once, the diff, and what a real run needs of disks and bundle."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ..base.errors import GpunodeError
from ..base.paths import STATE_FILE
from ..host import space, systemd, unit_files
from ..host.space import MIB, Needs
from ..maintenance import clients
from ..packages import family, managers
from ..packages.dnf.locks import PLUGIN
from ..packages.model import Order
from ..packages.offline_repository import BundledPackage
from . import dkms, fabric, modprobe, modules, secure_boot, services, transaction
from .context import DriverOutcome, InstallContext, nouveau_reason
from .request import DKMS, PREFIX

_LIBRARIES_AND_HEADERS = 1536 * MIB
_DOWNLOADS_AND_TRIAL = 768 * MIB
_BUILD = 752 * MIB
# The GPUs' firmware may go into an initramfs.
_GROWTH = 128 * MIB


def preview(context: InstallContext) -> DriverOutcome:
    if context.request.preinstalled:
        _check_preinstalled(context)
        return context.conclude()
    changes, outcome = context.changes, context.outcome
    context.note_unfinished()
    if context.signing:
        secure_boot.ensure_key(changes, context.signing, usable=not context.unenrolled)
    if context.unenrolled:
        outcome.stops.append(secure_boot.enrolment_steps(context.unenrolled))
    _packages(context)
    if not outcome.problems:
        with _collecting(context):
            outcome.undelivered = undelivered(context)
    if not context.unenrolled:
        context.summarize()
    _loading(context)
    modprobe.write(changes, context.options, context.blacklist)
    rebuilds = modprobe.stale(changes, context.initramfs_contents)
    modprobe.ensure_initramfs(changes, context.node.kernels, context.initramfs_contents)
    outcome.problems += _lacking_daemons(context)
    services.ensure(changes, context.node.bus, context.request, ours=context.packages is not None)
    outcome.problems += space_problems(context, rebuilds_initramfs=rebuilds)
    outcome.problems += modprobe.problems(outcome.modules)
    return context.conclude()


@contextmanager
def _collecting(context: InstallContext) -> Iterator[None]:
    try:
        yield
    except GpunodeError as error:
        context.outcome.problems.append(str(error))


def _packages(context: InstallContext) -> None:
    changes, packages = context.changes, context.packages
    if packages is None:
        with _collecting(context):
            fabric.require(context.node, context.node.kernels[:1])
        return
    if not packages.choice.problems:
        with _collecting(context):
            packages.settle(context.plan.switching)
            if not context.journal.installing:
                context.require_way_back(fresh=False)
    if packages.lacking:
        unit_files.plan_reload(changes)
        changes.note("driver", "", packages.choice.describe(packages.version))
        family.note(
            changes,
            packages.choice.family,
            context.node.packages,
            packages.version or packages.choice.version,
        )
    with _collecting(context):
        if tools := packages.build_tools(context.request.allow_reboot, fresh=False):
            unit_files.plan_reload(changes)
            changes.note("build tools", "", "\n".join(tools))
    with _collecting(context):
        if parts := packages.kernel_modules(fresh=False):
            unit_files.plan_reload(changes)
            changes.note("kernel modules", "", "\n".join(parts))
    for kernel in packages.unbuilt():
        after = packages.version or packages.choice.version or "the newest"
        changes.note(f"nvidia module for {kernel}", str(context.node.on_disk[kernel] or ""), after)
    transaction.hold(packages)


def _loading(context: InstallContext) -> None:
    changes, node, outcome = context.changes, context.node, context.outcome
    outcome.reboot = context.needs_next_kernel
    for module, in_use in node.squatters.items():
        if in_use:
            outcome.reboot = nouveau_reason(module)
        else:
            changes.warn(f"{module} holds a GPU. It is idle, so the role nvidia_driver unloads it.")
    purpose = context.reload or services.imex_disturbance(changes, context.request)
    objection = context.busy(purpose) if purpose else None
    outcome.needs_idle = bool(purpose or outcome.reboot or context.journal.unproven)
    if outcome.reboot and not objection:
        objection = context.reboot_objection()
    outcome.problems += [objection] if objection else []
    outcome.reloads = bool(context.reload or context.journal.unproven)
    if context.reload:
        changes.note("loaded kernel modules", str(node.loaded), "loaded again")
    if absent := modules.absent(outcome.modules):
        changes.note("loaded kernel modules", "", "\n".join(absent))


def _lacking_daemons(context: InstallContext) -> Iterator[str]:
    request = context.request
    if request.imex and not (request.imex_nodes or services.IMEX_NODES.exists()):
        yield (
            "IMEX needs its peers. List the address of every node of the NVLink domain in "
            f"{PREFIX}imex_nodes."
        )
    for unit in () if context.packages else context.outcome.units:
        if unit != clients.PERSISTENCED and not systemd.status(unit).exists:
            yield (
                f"This node needs {unit}, and its driver was installed without it. Install that package at "
                "exactly the driver's version."
            )


def _check_preinstalled(context: InstallContext) -> None:
    node, problems = context.node, context.outcome.problems
    for module in node.squatters:
        problems.append(
            f"{module} holds a GPU. Blacklist it, rebuild the initramfs and reboot, or unset {PREFIX}state."
        )
    if node.loaded or node.module:
        for module in modules.absent(context.outcome.modules):
            problems.append(
                f"The kernel module {module} is not loaded, and with {PREFIX}state: preinstalled nothing "
                f"loads it. Run `modprobe {module.replace('_', '-')}`, and list it in /etc/modules-load.d."
            )
    if context.request.imex and not systemd.status(clients.IMEX).active:
        problems.append(f"{clients.IMEX} is not running. Start it, or unset {PREFIX}imex.")
    if node.bus.switched and not problems:
        with _collecting(context):
            fabric.wait(0)


def space_problems(context: InstallContext, *, rebuilds_initramfs: bool) -> list[str]:
    """The problems of the change that a dry run has noted. A run that changes nothing has none."""
    if not context.changes.pending:
        return []
    needs: Needs = [(STATE_FILE.parent, MIB), (modprobe.OPTIONS.parent, MIB), (systemd.UNIT_DIRECTORY, MIB)]
    executes: list[Path] = []
    packages = context.packages
    if packages and packages.lacking:
        # A killed run has used some of the room already.
        sizes = (MIB, MIB) if context.journal.installing else (_LIBRARIES_AND_HEADERS, _DOWNLOADS_AND_TRIAL)
        needs += managers.space_for_install(*sizes)
        executes += managers.script_directories(context.node.system)
    else:
        needs += space.SYSTEMD_RELOAD
    if packages and packages.unbuilt():
        needs.append((Path("/lib/modules"), MIB))
        if packages.choice.kind.build == DKMS:
            needs.append((dkms.TREE, MIB if context.journal.installing else _BUILD))
            # From branch 595 on, the build runs a script of its own from there.
            executes += [dkms.TREE, dkms.SCRATCH] if context.plan.switching else [dkms.TREE]
    if rebuilds_initramfs:
        needs += _initramfs(modprobe.images(context.node.kernels).values())
    return space.problems("the driver", needs, executes)


def _initramfs(images: Iterable[Path]) -> Needs:
    """Both tools assemble the new image in /var/tmp, and write it beside the old one."""
    largest = max((image.stat().st_size for image in images), default=None)
    return [] if largest is None else [(Path("/boot"), largest + _GROWTH), (Path("/var/tmp"), largest)]


def undelivered(context: InstallContext) -> list[str]:
    """List the bundle's files that the node needs and has not been sent."""
    offline, packages, old = context.request.offline, context.packages, context.plan.current
    if offline is None or packages is None:
        return []
    covers, items = packages.choice.family.covers, list[BundledPackage]()
    if context.journal.installing:
        # The package manager can plan nothing until the killed install is repaired.
        items += offline.matching(lambda it: covers(it.name) and it.upstream == packages.version)
    elif order := packages.forecast(context.request.allow_reboot):
        items += managers.needed(context.node.system, offline, order)
    if old and context.plan.switching:
        # For a rollback.
        items += offline.matching(lambda it: it.name in old.packages and it.upstream == old.version)
        # Precompiled modules have their kernel's version.
        had = {(name, it.version) for name, it in context.node.packages.items() if name in old.packages}
        items += offline.matching(lambda it: (it.name, it.version) in had)
    if (
        not items
        and PLUGIN not in context.node.packages
        and packages.version
        and context.node.system.enterprise
    ):
        items += managers.needed(
            context.node.system, offline, Order(packages.choice.family, packages.version, ())
        )
    return offline.undelivered(items)
