"""Which of a bundle's files a node needs for its driver."""

from __future__ import annotations

from ..packages import managers
from ..packages.dnf.locks import PLUGIN
from ..packages.model import Order
from ..packages.offline_repository import BundledPackage
from .context import InstallContext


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
