"""Putting the driver back as it last worked."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ..base.errors import GpunodeError
from ..base.files import read_text
from ..host import space
from . import fabric, loading, modprobe, modules, plan, survey
from .context import Situation
from .journal import Installed
from .modules import Module
from .transaction import Transaction


def go_back(case: Situation) -> str:
    """Returns how that went."""
    changes, journal, current = case.changes, case.journal, case.plan.current
    installing = case.packages if journal.installing else None
    try:
        options = read_text(modprobe.OPTIONS)
        if installing and current is None:
            _unload(case)
            with _despite_full_run():
                installing.remove_all_but(journal.earlier_packages)
        changes.undo_writes()
        if installing and current:
            # The undo has brought back the locks of packages that the change removed.
            changes.own("holds", case.earlier_holds)
            # Others of the new packages may depend on these, and the old ones then replace them all.
            with suppress(GpunodeError), _despite_full_run():
                installing.remove_half_installed()
            _reinstall(case, current)
        if journal.unproven and not journal.outdated and options != read_text(modprobe.OPTIONS):
            _unload(case)
        journal.end_install(changes)
        if current or case.node.loaded:
            loading.load(changes, journal, list(modules.ESSENTIAL))
            if journal.unproven:
                fabric.require_answer()
        loading.resume(changes, journal)
    except GpunodeError as error:
        return f"Going back failed too, so do not reboot yet. Mend the cause and run the play again. {error}"
    journal.unproven = journal.outdated = False
    journal.save(changes)
    if current:
        return f"The node keeps driver {current.version}."
    return "The packages are removed again, and the node has no driver, as before." if installing else ""


@contextmanager
def _despite_full_run() -> Iterator[None]:
    """Keep packages' scripts from talking to systemd while it would refuse to reload, and so fail them.

    systemd then keeps the units that it has loaded, which are those of the driver that is put back.
    """
    if not space.problems("systemd", space.SYSTEMD_RELOAD):
        yield
        return
    os.environ["SYSTEMD_OFFLINE"] = "1"
    try:
        yield
    finally:
        del os.environ["SYSTEMD_OFFLINE"]


def _unload(case: Situation) -> None:
    if modules.loaded() and (stuck := loading.release(case.changes, case.journal, case.socket, "Going back")):
        case.journal.outdated = True
        case.journal.save(case.changes)
        raise GpunodeError(f"The module {stuck} is in use, and does not unload.")


def _reinstall(case: Situation, driver: Installed) -> None:
    if modules.loaded() != Module(driver.version, driver.kind.modules):
        _unload(case)
    node = survey.read(case.node.system, case.manager)
    back = Transaction(
        case.changes, case.manager, node, plan.choice_for(node, plan.exactly(case.request, driver)), None
    )
    back.keep_to(driver)
    with _despite_full_run():
        back.apply()
    back.hold()
