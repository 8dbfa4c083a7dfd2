"""The node's state at one moment, and what the agent needs from the API that allocates its GPUs."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Protocol

from ..module_utils.gpu.faults import Fault, FaultKind, Faults
from ..module_utils.gpu.inventory import Device, Inventory
from ..module_utils.kubelet.obstacles import Obstacle
from ..module_utils.nri.reservations import Reservation
from ..module_utils.plugin_config.model import Config
from ..module_utils.sharing.offers import Hold, Offer, Offers


@dataclass(frozen=True)
class NodeState:
    """It is replaced and never changed, so readers need no lock."""

    config: Config
    inventory: Inventory | None = None  # None until NVML has started.
    offers: Offers = field(default_factory=dict)
    # Listed only so that their pods are admitted again after a reboot. None is given to a new pod.
    returning: Offers = field(default_factory=dict)
    faults: Faults = field(default_factory=dict)  # The foremost of each device.
    quarantined: frozenset[str] = frozenset()  # These have a fault.
    spec_gaps: frozenset[str] = frozenset()  # So have these, which no CDI spec gives rightly.
    obstacles: tuple[Obstacle, ...] = ()  # While there is one, so has every GPU that is offered.
    waiting: frozenset[str] = frozenset()  # The UUIDs that change over once their pods have ended.
    held: frozenset[Hold] = frozenset()  # What those pods hold.
    reservations: tuple[Reservation, ...] = ()  # What pods hold by annotation.
    contested: frozenset[str] = frozenset()  # The IDs of those whose hardware has been allocated too.
    config_error: str | None = None  # Why the file on disk is not the one in use.
    problems: tuple[str, ...] = ()

    def fault(self, offer: Offer) -> Fault | None:
        """Why no new pod may have the offer."""
        if self.reservations and any(each.covers(offer.device) for each in self.reservations):
            return self.health_fault(offer) or Fault(FaultKind.RESERVED, offer.device.uuid)
        return self.health_fault(offer) if self.faults or offer.closed else None

    def health_fault(self, offer: Offer) -> Fault | None:
        """The same, apart from reservations."""
        return (
            Fault(FaultKind.CHANGEOVER, offer.device.uuid)
            if offer.closed
            else self.device_fault(offer.device)
        )

    def device_fault(self, device: Device) -> Fault | None:
        """A device's own fault, or one of the hardware that it overlaps."""
        if not self.faults:
            return None
        migs = (device.mig,) if device.mig else device.gpu.mig_devices
        uuids = (device.gpu.uuid, *(mig.uuid for mig in migs))
        return next((self.faults[uuid] for uuid in uuids if uuid in self.faults), None)

    def capacity(self, resource: str) -> int:
        return sum(offer.count for offer in self.offers[resource])

    def allocatable(self, resource: str) -> int:
        return sum(offer.count for offer in self.offers[resource] if not self.fault(offer))


class Allocator(Protocol):
    """The API through which the kubelet gives GPUs to pods, as its adapter presents it to the planner."""

    problem: str | None  # Why the last `refresh` could not tell which pods hold GPUs.

    def require_servable(self, offers: Offers, config: Config) -> None:
        """Raise GpunodeError if the API cannot carry these offers."""

    def refresh(self) -> None:
        """Ask which pods hold GPUs. It may be slow, and is called without the planner's lock."""

    def held(self) -> frozenset[Hold]:
        """What pods hold, or may hold. It is called under the planner's lock, as allocations are made."""

    def awaited(self, wanted: Offers) -> frozenset[Hold]:
        """What the pods that are yet to start again after a reboot held, and `wanted` does not offer."""

    def booked(self) -> Collection[str]:
        """The UUIDs that the kubelet has on record for a pod, which may have ended."""

    def pods(self) -> Collection[tuple[str, str]] | None:
        """The namespace and name of each of the kubelet's pods. None while it does not answer."""
