"""A view by GPU and MIG device, and no longer by replica. `status` and the metrics both show this."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Literal, TypedDict

from ..module_utils.gpu.selectors import find_gpu
from ..module_utils.sharing.devices import Device
from .view import View


class Unit(TypedDict):
    """What GPUs and MIG devices have in common."""

    index: int | str  # 0 for a GPU, "0:1" for a MIG device.
    uuid: str
    name: str
    pci_address: str
    health: Literal["healthy", "unhealthy", "quarantined"]
    reason: str | None
    excluded: bool
    waiting: bool
    resources: dict[str, int]  # How many IDs it has under each name.


class MigUnit(Unit):
    profile: str


class GpuUnit(Unit):
    mig_devices: list[MigUnit]


class Counts(TypedDict):
    capacity: int
    allocatable: int


class Unreadable(TypedDict):
    index: int
    reason: str


class Reserved(TypedDict):
    pod: str
    uuid: str
    contested: bool  # The kubelet has given the same hardware to a pod.


class Summary(TypedDict):
    config: dict[str, str | None]
    resources: dict[str, Counts]
    held: list[list[str]]
    reservations: dict[str, Reserved]  # By their IDs.
    reserved: dict[str, list[str]]  # The IDs of each resource that nothing but those keeps from the kubelet.
    gpus: list[GpuUnit]
    unreadable: list[Unreadable]
    problems: list[str]


def summarize(view: View) -> Summary:
    gpus = view.inventory.listed if view.inventory else []
    excluded = {gpu.uuid for text in view.config.excluded if (gpu := find_gpu(gpus, text))}
    offered: dict[str, Counter[str]] = defaultdict(Counter)
    for name, devices in view.resources.items():
        for device in devices.values():
            offered[device.uuid][name] += 1

    def unit(device: Device) -> Unit:
        # A MIG device's fault counts against its GPU only where that is offered whole.
        reason = (
            view.health_fault(device)
            if device.mig or offered[device.uuid]
            else view.unhealthy.get(device.uuid)
        )
        quarantined = not view.quarantined.isdisjoint((device.uuid, device.gpu.uuid))
        return {
            "index": device.index if device.mig else device.gpu.index,
            "uuid": device.uuid,
            "name": device.gpu.name,
            "pci_address": device.gpu.pci_address,
            "health": "quarantined" if quarantined else "unhealthy" if reason else "healthy",
            "reason": reason,
            "excluded": device.gpu.uuid in excluded,
            "waiting": device.uuid in view.waiting,
            "resources": dict(offered[device.uuid]),
        }

    return {
        "config": {
            "file": str(view.config.file) if view.config.file else None,
            "text": view.config.text,
            "error": view.config_error,
        },
        "resources": {name: _counts(view, devices) for name, devices in view.resources.items()},
        "held": [list(claim) for claim in sorted(view.held)],
        "reservations": {
            it.id: {"pod": it.owner, "uuid": it.uuid, "contested": it.id in view.contested}
            for it in view.reservations
        },
        "reserved": {
            name: [id for id, it in devices.items() if view.fault(it) and not view.health_fault(it)]
            for name, devices in (view.resources.items() if view.reservations else ())
        },
        "gpus": [
            {
                **unit(Device(gpu.uuid, gpu)),
                "mig_devices": [
                    {**unit(Device(mig.uuid, gpu, mig)), "profile": mig.profile} for mig in gpu.mig_devices
                ],
            }
            for gpu in gpus
        ],
        "unreadable": [
            {"index": gpu.index, "reason": gpu.reason}
            for gpu in (view.inventory.unreadable if view.inventory else ())
        ],
        "problems": list(view.problems),
    }


def _counts(view: View, devices: Mapping[str, Device]) -> Counts:
    return {"capacity": len(devices), "allocatable": sum(not view.fault(one) for one in devices.values())}
