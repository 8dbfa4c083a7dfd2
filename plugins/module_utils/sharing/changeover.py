"""Keeps a GPU in use from being offered a second time, in another shape or under another name."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from ..gpu.inventory import Inventory
from .devices import REPLICA_MARK, Device, Resources, uuid_of

# A resource name and a device ID, which is all that the kubelet accounts by.
Claim = tuple[str, str]


@dataclass(frozen=True)
class Offer:
    resources: Resources
    waiting: frozenset[str]  # The UUIDs of the GPUs and MIG devices that change over once they are free.


def offer(wanted: Resources, inventory: Inventory, held: Collection[Claim]) -> Offer:
    """What can be advertised while pods hold these devices.

    Hardware that is held in another shape than the wanted one offers only the IDs that are held. So it
    drains, and its pods take nothing from the other GPUs' count. A new number of replicas is no
    new shape.
    """
    units, claims = _units(inventory), claimed(inventory, held)
    held_shapes = {_shape(resource, device) for resource, device in claims}
    wanted_shapes = {_shape(resource, device) for resource in wanted for device in wanted[resource]}
    clashes = [
        (units[old[0]], units[new[0]])
        for old in held_shapes
        for new in wanted_shapes
        if old != new and _overlap(units[old[0]], units[new[0]])
    ]
    waiting = frozenset(old.uuid for old, _ in clashes)
    if not waiting:
        return Offer(wanted, waiting)
    withheld = {new.uuid for _, new in clashes}
    resources = {name: [device for device in wanted[name] if device.uuid not in withheld] for name in wanted}
    # A pod that asks for one of these expects no neighbour, so it must not get a slice that comes free.
    exclusive = {name for name in wanted if not any(device.is_replica for device in wanted[name])}
    for resource, device in claims:
        if device.uuid in waiting:
            closed = device.is_replica and resource in exclusive
            resources.setdefault(resource, []).append(device._replace(closed=closed))
    return Offer(
        {name: tuple(sorted(devices, key=_order)) for name, devices in resources.items() if devices}, waiting
    )


def claimed(inventory: Inventory, held: Collection[Claim]) -> list[tuple[str, Device]]:
    """The resource and device of each claim whose hardware the node has."""
    units = _units(inventory)
    return [
        (resource, units[uuid_of(id)]._replace(id=id))
        for resource, id in sorted(set(held))
        if uuid_of(id) in units
    ]


def _units(inventory: Inventory) -> dict[str, Device]:
    gpus = inventory.listed
    units = {gpu.uuid: Device(gpu.uuid, gpu) for gpu in gpus}
    units.update({mig.uuid: Device(mig.uuid, gpu, mig) for gpu in gpus for mig in gpu.mig_devices})
    return units


def _shape(resource: str, device: Device) -> tuple[str, str, bool]:
    return device.uuid, resource, REPLICA_MARK in device.id


def _overlap(one: Device, other: Device) -> bool:
    """Whether they share hardware. Two MIG devices of one GPU do not."""
    return one.uuid == other.uuid or (one.gpu.uuid == other.gpu.uuid and not (one.mig and other.mig))


def _order(device: Device) -> tuple[int, int]:
    return device.gpu.index, device.mig.slot if device.mig else -1
