"""Keeps a GPU in use from being offered a second time, with other sharing or under another name."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from ..gpu.inventory import Inventory, devices_of
from .offers import Exclusive, Hold, Offer, Offers, TimeSliced


class Changeover(NamedTuple):
    offers: Offers
    waiting: frozenset[str]  # The UUIDs of the GPUs and MIG devices that change over once they are free.


def change_over(wanted: Offers, inventory: Inventory, holds: Collection[Hold]) -> Changeover:
    """What can be offered while pods have these holds.

    Hardware that is held otherwise than it is wanted offers only the IDs that are held. So it drains,
    and its pods take nothing from the other GPUs' count. A new number of replicas alone needs no wait.
    """
    held = as_held(inventory, holds)
    clashes = [
        (old.device.uuid, new.device.uuid)
        for resource, olds in held.items()
        for old in olds
        for name, news in wanted.items()
        for new in news
        if old.device.overlaps(new.device)
        and (old.device.uuid, resource, old.shared) != (new.device.uuid, name, new.shared)
    ]
    waiting, withheld = frozenset(old for old, _ in clashes), {new for _, new in clashes}
    if not waiting:
        return Changeover(wanted, waiting)
    offers = {name: [it for it in wanted[name] if it.device.uuid not in withheld] for name in wanted}
    # A pod that asks for one of these expects no neighbour, so it must not get a slice that comes free.
    exclusive = {name for name in wanted if not any(it.shared for it in wanted[name])}
    for name, olds in held.items():
        offers.setdefault(name, []).extend(
            old._replace(closed=old.shared and name in exclusive)
            for old in olds
            if old.device.uuid in waiting
        )
    return Changeover(
        {name: tuple(sorted(each, key=_order)) for name, each in offers.items() if each}, waiting
    )


def as_held(inventory: Inventory, holds: Collection[Hold]) -> Offers:
    """Offers of exactly the units that are held. Holds on hardware that the node lacks are left out."""
    devices = devices_of(inventory.listed)
    groups: dict[tuple[str, str, bool], list[str]] = {}
    for hold in sorted(set(holds)):
        if hold.uuid in devices:
            groups.setdefault((hold.resource, hold.uuid, hold.shared), []).append(hold.id)
    offers: dict[str, tuple[Offer, ...]] = {}
    for (name, uuid, shared), ids in groups.items():
        offer = Offer(devices[uuid], TimeSliced(len(ids)) if shared else Exclusive(), tuple(ids))
        offers[name] = (*offers.get(name, ()), offer)
    return offers


def _order(offer: Offer) -> tuple[int, int]:
    gpu, mig = offer.device
    return gpu.index, mig.slot if mig else -1
