"""Which of a bundle's files a node needs for its driver."""

from __future__ import annotations

from ..packages import managers
from ..packages.dnf.locks import PLUGIN
from ..packages.model import Order
from ..packages.offline_repository import BundledPackage
from .context import Situation


def undelivered(case: Situation) -> list[str]:
    stock, packages, old = case.request.stock, case.packages, case.plan.current
    if stock is None or packages is None:
        return []
    covers, items = packages.choice.family.covers, list[BundledPackage]()
    if case.journal.installing:
        # The package manager can plan nothing until the killed install is mended.
        items += stock.matching(lambda it: covers(it.name) and it.upstream == packages.version)
    elif order := packages.forecast(case.request.allow_reboot):
        items += managers.needed(case.node.system, stock, order)
    if old and case.plan.switching:
        # The way back.
        items += stock.matching(lambda it: it.name in old.packages and it.upstream == old.version)
        # Precompiled modules have their kernel's version.
        had = {(name, it.version) for name, it in case.node.packages.items() if name in old.packages}
        items += stock.matching(lambda it: (it.name, it.version) in had)
    if not items and PLUGIN not in case.node.packages and packages.version and case.node.system.enterprise:
        items += managers.needed(case.node.system, stock, Order(packages.choice.family, packages.version, ()))
    return stock.undelivered(items)
