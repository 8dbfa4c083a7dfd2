"""What the plugin offers at one moment. It is replaced, never changed, so readers need no lock."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from ..module_utils.gpu.inventory import Inventory
from ..module_utils.kubelet.obstacles import Obstacle
from ..module_utils.nri.reservations import Reservation
from ..module_utils.plugin_config.model import Config
from ..module_utils.sharing.changeover import Claim
from ..module_utils.sharing.devices import Device


@dataclass(frozen=True)
class View:
    config: Config
    inventory: Inventory | None = None  # None until NVML has started.
    resources: Mapping[str, Mapping[str, Device]] = field(default_factory=dict)  # By name, then by ID.
    # Reasons by the UUID of a GPU or MIG device. A GPU's covers its MIG devices.
    unhealthy: Mapping[str, str] = field(default_factory=dict)
    quarantined: frozenset[str] = frozenset()  # These are among the unhealthy.
    spec_gaps: frozenset[str] = frozenset()  # So are these, which no CDI spec gives rightly.
    waiting: frozenset[str] = frozenset()  # The UUIDs that change over once their pods have ended.
    held: frozenset[Claim] = frozenset()  # What those pods hold.
    # Listed only so that the kubelet admits their pods again after a reboot. Allocate gives out none.
    returning: tuple[tuple[str, Device], ...] = ()
    config_error: str | None = None  # Why the file on disk is not the one in use.
    problems: tuple[str, ...] = ()
    obstacles: tuple[Obstacle, ...] = ()  # While there is one, every GPU on offer is among the unhealthy.
    reservations: tuple[Reservation, ...] = ()  # What pods hold by annotation.
    contested: frozenset[str] = frozenset()  # The IDs of those whose hardware the kubelet has given out too.

    def listed(self, resource: str) -> Mapping[str, Device]:
        """The devices that the kubelet is told of, by ID."""
        returning = {device.id: device for name, device in self.returning if name == resource}
        return {**self.resources.get(resource, {}), **returning}

    def fault(self, device: Device) -> str | None:
        """Why the kubelet may not give the device to a pod."""
        if self.reservations and any(each.covers(device) for each in self.reservations):
            return self.health_fault(device) or "Another pod holds it by annotation."
        return self.health_fault(device)

    def health_fault(self, device: Device) -> str | None:
        if device.closed:
            return "Its GPU is about to be unsliced."
        if not self.unhealthy:
            return None
        migs = (device.mig,) if device.mig else device.gpu.mig_devices
        uuids = (device.gpu.uuid, *(mig.uuid for mig in migs))
        return next((self.unhealthy[uuid] for uuid in uuids if uuid in self.unhealthy), None)
