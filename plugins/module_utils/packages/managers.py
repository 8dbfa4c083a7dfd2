"""Which package manager a node has."""

from __future__ import annotations

from ..base.errors import GpunodeError
from ..host.system import System
from .apt.bundled import BundledApt
from .apt.manager import Apt
from .dnf.bundled import BundledDnf
from .dnf.manager import Dnf
from .model import Order, PackageManager
from .offline_repository import BundledPackage, OfflineRepository
from .unmanaged import Unmanaged


def for_system(system: System, offline: OfflineRepository | None = None) -> PackageManager:
    if not system.installable:
        return Unmanaged(system)
    return _bundled(system, offline) if offline else native(system)


def native(system: System) -> PackageManager:
    """apt or dnf, also for removing our packages from a system that has since become one we do not know."""
    return Dnf(system) if system.enterprise else Apt()


def needed(system: System, offline: OfflineRepository, order: Order) -> list[BundledPackage]:
    """What an order takes from the bundle, given all that the node has."""
    try:
        incoming = _bundled(system, offline).incoming(order)
    except GpunodeError as error:
        raise GpunodeError(
            f"The bundle's packages do not fit those of this node. {error}\nIf one of the node's has to be "
            "upgraded with them, add it to the target's packages, and build the bundle again. Do the last "
            "alone if the node is newer than the bundle."
        ) from error
    return offline.matching(lambda item: (item.name, item.version) in incoming)


def _bundled(system: System, offline: OfflineRepository) -> BundledApt | BundledDnf:
    return BundledDnf(system, offline) if system.enterprise else BundledApt(offline)
