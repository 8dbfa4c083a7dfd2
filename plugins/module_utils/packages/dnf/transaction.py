"""A dnf transaction: checked before it runs, and finished by the next run if it is killed."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from ...base.errors import GpunodeError
from ...host.changes import Changes
from . import commands, config, journal, locks
from .commands import DnfSession
from .plan import DnfPlan


@dataclass(frozen=True)
class Transaction:
    arguments: tuple[str, ...]
    plan: DnfPlan


def resolve(
    dnf: DnfSession, specs: Sequence[str], options: Sequence[str], removable: Collection[str]
) -> Transaction:
    """Refuse one that installs a kernel, or removes what it may not."""
    arguments = [*options, "--allowerasing", *specs]
    plan = dnf.plan(arguments)
    if plan.kernels:
        # dnf takes the newest kernel-devel-matched, though that of an installed kernel would do.
        refusal = (
            f"To install {specs[0]}, dnf would also install {', '.join(map(str, plan.kernels))}. "
            "Run `dnf upgrade --disableplugin=versionlock 'kernel*'`, reboot, and run the play again."
        )
        arguments = [*(f"--exclude={kernel.name}" for kernel in plan.kernels), *arguments]
        try:
            plan = dnf.plan(arguments)
        except GpunodeError as error:
            raise GpunodeError(refusal) from error
        if plan.kernels or set(plan.removed) - set(removable):
            raise GpunodeError(refusal)
    if casualties := [name for name in plan.removed if name not in removable]:
        raise GpunodeError(
            f"To install {specs[0]}, dnf would remove {', '.join(casualties)}. If they are not needed, "
            f"run `dnf remove --noautoremove {' '.join(casualties)}` first."
        )
    if not plan.removed:
        arguments.remove("--allowerasing")
    return Transaction(tuple(arguments), plan)


def commit(
    changes: Changes, dnf: DnfSession, transaction: Transaction, is_member: Callable[[str], bool]
) -> None:
    plan = transaction.plan
    if not plan.incoming:
        return
    before = {build.name for build in commands.installed()}
    new = [build.name for build in plan.incoming if build.name not in before]
    # Beside the admin's kernel-devel, only the one build is ours.
    beside = [str(build) for build in plan.incoming if build.name in before and build.side_by_side]
    changes.own("packages", [*new, *beside])
    changes.own("files", (str(file) for file in map(config.module_file, plan.modules) if not file.exists()))
    ours = [b.name for b in plan.incoming if b.name in new or b.side_by_side or is_member(b.name)]
    entry = journal.PendingTransaction(plan.incoming, plan.removed, tuple(ours))
    journal.write(entry)
    try:
        dnf.install(transaction.arguments)
    except GpunodeError:
        if not entry.began(commands.installed()):
            journal.clear()
            changes.forget([*new, *beside])
        raise
    journal.clear()
    release(changes, plan.removed)


def finish_interrupted(changes: Changes, dnf: DnfSession) -> None:
    """Take what a killed transaction entered out of rpm's database, and run that transaction again."""
    if journal.read() is None:
        return
    commands.wait_for_others()
    entry, present = journal.read(), commands.installed()
    if entry is None or not entry.incoming or not entry.began(present):
        journal.clear()
        return
    doubtful = entry.doubtful(present)
    wanted = [build for build in entry.incoming if build in doubtful or build not in present]
    if gone := set(wanted) - set(dnf.available(wanted)):
        raise GpunodeError(
            f"An install was cut short, and the node's repositories no longer offer "
            f"{', '.join(sorted(map(str, gone)))} to finish it. Bring the repository back, or mend what "
            f"`dnf check` reports and delete {journal.FILE}."
        )
    if wanted:
        changes.note("unfinished packages", "", "\n".join(map(str, wanted)))
        journal.write(replace(entry, resumed=True))
        # Not `dnf reinstall`: it ends with the package's own removal script, which deletes the DKMS module.
        commands.unlist(doubtful)
        names = {build.name for build in entry.incoming}
        with locks.instead(locks.rewrite(locks.read(), lambda lock: lock.name in names, ())) as unlocked:
            options = [unlocked, "--setopt=*.module_hotfixes=True"]
            dnf.install(resolve(dnf, list(map(str, wanted)), options, entry.removed).arguments)
    journal.clear()
    release(changes, set(entry.removed) - {build.name for build in commands.installed()})


def release(changes: Changes, gone: Collection[str]) -> None:
    """Drop our locks and our record of packages that were removed."""
    text = locks.read()
    theirs = locks.others(text, changes.record.holds)
    locks.save(changes, locks.rewrite(text, lambda lock: lock.name in gone and lock not in theirs, ()))
    changes.forget(gone)
