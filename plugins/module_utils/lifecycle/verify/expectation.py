"""What the cluster should show for a node. Of the plugin's own view, it takes only holds and health."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from ...gpu.inventory import Inventory
from ...kubelet.plugin_status import Status
from ...plugin_config.model import Config
from ...sharing.changeover import offer
from ...sharing.devices import Device, uuid_of
from ...sharing.resources import advertised


@dataclass(frozen=True)
class Expectation:
    counts: dict[str, dict[str, int]]
    """The capacity and allocatable of each resource, as if no pod held a GPU by annotation."""
    units: tuple[Device, ...]
    """One device for each GPU or MIG device on offer."""
    quarantined: list[str]
    """Indices, as are the waiting."""
    waiting: list[str]
    faults: list[str]
    healthy: dict[str, list[str]]
    """The IDs that the kubelet should have as healthy."""
    annotated: list[str]
    """The indices of what pods hold by annotation. The shared have another owner too."""
    shared: list[str]


def expect(inventory: Inventory, config: Config, status: Status) -> Expectation:
    """Raises GpunodeError if the config cannot serve these GPUs."""
    offered = offer(advertised(inventory, config), inventory, status.held)

    missing = inventory.missing

    def quarantined(device: Device) -> bool:
        return device.uuid in status.quarantined or device.gpu.uuid in status.quarantined

    healthy = {
        name: [it.id for it in devices if not (it.closed or quarantined(it) or it.gpu.uuid in missing)]
        for name, devices in offered.resources.items()
    }
    counts = {
        name: {"capacity": len(devices), "allocatable": len(healthy[name])}
        for name, devices in offered.resources.items()
    }
    by_uuid = {device.uuid: device for devices in offered.resources.values() for device in devices}
    present = (unit for unit in by_uuid.values() if unit.gpu.uuid not in missing)
    units = tuple(sorted(present, key=lambda unit: unit.gpu.index))
    faulted: dict[str, list[str]] = {}
    for unit in units:
        if quarantined(unit):
            continue
        if reason := status.faults.get(unit.gpu.uuid):
            faulted.setdefault(reason, []).append(str(unit.gpu.index))
        elif reason := status.faults.get(unit.uuid):
            faulted.setdefault(reason, []).append(unit.index)
    reserved = {id for ids in status.reserved.values() for id in ids}
    reserved_uuids = set(map(uuid_of, reserved))
    return Expectation(
        counts=counts,
        healthy={name: [id for id in ids if id not in reserved] for name, ids in healthy.items()},
        annotated=[unit.index for unit in units if unit.uuid in reserved_uuids],
        shared=[unit.index for unit in units if not status.shared.isdisjoint((unit.uuid, unit.gpu.uuid))],
        units=units,
        quarantined=_once(
            str(unit.gpu.index) if unit.gpu.uuid in status.quarantined else unit.index
            for unit in filter(quarantined, units)
        ),
        waiting=[unit.index for unit in units if unit.uuid in offered.waiting],
        faults=[f"GPU {', '.join(_once(each))} is unhealthy: {reason}" for reason, each in faulted.items()],
    )


def _once(indices: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(indices))
