"""The types that say how a GPU or MIG device is shared and offered, whichever API hands it to pods."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Union

from ..gpu.inventory import Device


@dataclass(frozen=True)
class Exclusive:
    """One container has the device to itself."""

    replicas: ClassVar[int] = 1


@dataclass(frozen=True)
class TimeSliced:
    """Up to `replicas` containers take turns on the device, with no limit on their memory."""

    replicas: int


Sharing = Union[Exclusive, TimeSliced]


class Offer(NamedTuple):
    """One device under one resource name."""

    device: Device
    sharing: Sharing = Exclusive()
    # If there are any, the device is listed only for the pods that hold it, under these IDs of theirs.
    held_ids: tuple[str, ...] = ()
    closed: bool = False  # No other pod may have one of those IDs when it comes free.

    @property
    def shared(self) -> bool:
        return not isinstance(self.sharing, Exclusive)

    @property
    def count(self) -> int:  # type: ignore[override]
        """How many units of the resource it makes."""
        return self.sharing.replicas


# The offers of each resource name, in index order. A resource without devices is left out.
Offers = Mapping[str, tuple[Offer, ...]]


class Hold(NamedTuple):
    """One unit of a resource that a pod holds."""

    resource: str
    id: str  # The allocator's own name for the unit. Only its adapter knows what is in it.
    uuid: str  # Of the GPU or MIG device.
    shared: bool
