"""Turning an order into a transaction in which every member has the order's version."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from ...base.errors import GpunodeError
from ...host.changes import Changes
from ..model import Order
from . import commands, journal, locks, rpm, transaction
from .commands import DnfSession
from .rpm import Rpm
from .transaction import Transaction


@contextmanager
def resolved(
    changes: Changes, dnf: DnfSession, order: Order, sources: Sequence[str] | None
) -> Iterator[Transaction]:
    """`sources` are the IDs of the family's repository, or None for all of the node's."""
    try:
        transaction.finish_interrupted(changes, dnf)
    except GpunodeError:
        if not _abandon(changes, order):
            raise
    _drop_duplicates(changes, order)
    present = rpm.by_name(commands.installed())
    exact = _builds(order, dnf.available([*order.members, *order.family.patterns], sources), present)
    moving = [name for name, build in exact.items() if present.get(name) != build]
    text = locks.read()
    theirs = locks.others(text, changes.record.holds)
    barred = {lock.name for lock in theirs} - {lock.name for lock in theirs if lock.admits(order.version)}

    def lifted(lock: locks.VersionLock) -> bool:
        # The kernel's too, so that a driver which needs a later kernel is refused with that reason.
        ours = order.family.covers(lock.name) or locks.is_kernel_part(lock.name)
        return lock.name in exact or (ours and lock not in theirs)

    # Pins on all that the family has at this version bring along the members that nothing ties to it.
    with locks.instead(
        locks.rewrite(text, lifted, (locks.pin(name, order.version) for name in exact))
    ) as pins:
        unfiltered = dnf.sources(exact[name] for name in order.members) if sources is None else sources
        options = [pins, *(f"--setopt={source}.module_hotfixes=True" for source in unfiltered)]
        specs = [
            *(str(exact[name]) for name in order.members),
            *(n for n in order.others if n not in present),
        ]
        found = transaction.resolve(dnf, specs, options, order.removable)
        # Those that are installed already move only if they are asked for.
        touched = {*found.plan.removed, *(build.name for build in found.plan.incoming)}
        if behind := [str(exact[name]) for name in moving if name in present and name not in touched]:
            specs += behind
            found = transaction.resolve(dnf, specs, options, order.removable)
        for name in filter(present.__contains__, order.renewed):
            for build in _later_builds(dnf, present[name]):
                with suppress(GpunodeError):
                    found = transaction.resolve(dnf, [*specs, str(build)], options, order.removable)
                    specs.append(str(build))
                    break
        arriving = {build.name for build in found.plan.incoming if build.name in exact}
        _require_unlocked(theirs, {*found.plan.removed, *(arriving & barred)})
        yield found


def arguments(dnf: DnfSession, order: Order) -> list[str]:
    """For a dnf without locks: the order, with the members' other versions excluded."""
    offered = dnf.available([*order.members, *order.family.patterns])
    exact = _builds(order, offered, {})
    others = [build for build in offered if build.name in exact and build.upstream != order.version]
    return [
        *(f"--exclude={it}" for it in others),
        *(str(exact[name]) for name in order.members),
        *order.others,
    ]


def _builds(order: Order, offered: Sequence[Rpm], present: Mapping[str, Rpm]) -> dict[str, Rpm]:
    """The family at the order's version. An installed build stays, as another would rebuild modules."""
    exact = rpm.by_name(build for build in offered if build.upstream == order.version)
    for name, build in present.items():
        if build.upstream == order.version and (name in exact or name in order.members):
            exact[name] = build
    if absent := [name for name in order.members if name not in exact]:
        raise GpunodeError(f"{absent[0]} {order.version} is not on offer. Check the node's repositories.")
    return exact


def _later_builds(dnf: DnfSession, installed: Rpm) -> list[Rpm]:
    """Newest first."""
    later = {it for it in dnf.available([installed.name]) if rpm.order(it) > rpm.order(installed)}
    return sorted(later, key=rpm.order, reverse=True)


def _abandon(changes: Changes, order: Order) -> bool:
    """Give up a transaction to another version that cannot be finished. Returns whether there was one."""
    entry = journal.read()
    incoming = entry.incoming if entry else ()
    failed = [it for it in incoming if order.family.covers(it.name) and it.upstream != order.version]
    if not failed:
        return False
    changes.note("unfinished packages", "\n".join(map(str, failed)), "")
    commands.erase((build for build in commands.installed() if build in failed), "--nodeps")
    # The earlier builds shared files with those, and so have to be installed again.
    names = {build.name for build in failed}
    commands.unlist(build for build in commands.installed() if build.name in names)
    journal.clear()
    return True


def _drop_duplicates(changes: Changes, order: Order) -> None:
    """Complete an upgrade of the family that someone else's dnf left half done."""
    twice = [build for build in journal.duplicates(commands.installed()) if order.family.covers(build.name)]
    stale = []
    for key in {(build.name, build.architecture) for build in twice}:
        builds = [build for build in twice if (build.name, build.architecture) == key]
        kept = rpm.newest([build for build in builds if build.upstream == order.version] or builds)
        stale += [build for build in builds if build != kept]
    if stale:
        commands.wait_for_others()
        stale = [build for build in stale if build in journal.duplicates(commands.installed())]
        changes.note("duplicate packages", "\n".join(sorted(map(str, stale))), "")
        commands.erase(stale, "--nodeps")


def _require_unlocked(theirs: Sequence[locks.VersionLock], changing: Collection[str]) -> None:
    if blocking := [lock for lock in theirs if lock.name in changing]:
        lines = " ".join(f"'{lock.line}'" for lock in blocking)
        raise GpunodeError(
            f"{', '.join(lock.name for lock in blocking)} must change, and someone else has locked them. "
            f"Run `dnf versionlock delete {lines}` if they may."
        )
