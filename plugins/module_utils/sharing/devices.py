"""The units that the kubelet counts, and the hardware behind each."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from ..gpu.inventory import Gpu, MigDevice

GPU_RESOURCE = "nvidia.com/gpu"
MIG_PREFIX = "nvidia.com/mig-"
REPLICA_MARK = "::"


# A tuple, because a time-sliced node has tens of thousands.
class Device(NamedTuple):
    """One unit of a resource: a GPU, a MIG device, or a replica of either."""

    id: str
    gpu: Gpu
    mig: MigDevice | None = None
    closed: bool = False  # It is listed for the pod that holds it, and no other may have it.

    @property
    def uuid(self) -> str:
        return (self.mig or self.gpu).uuid

    @property
    def index(self) -> str:  # type: ignore[override]
        return f"{self.gpu.index}:{self.mig.slot}" if self.mig else str(self.gpu.index)

    @property
    def is_replica(self) -> bool:
        return REPLICA_MARK in self.id


# The devices of each resource name, in index order. A resource without devices is left out.
Resources = Mapping[str, tuple[Device, ...]]


def uuid_of(device_id: str) -> str:
    return device_id.partition(REPLICA_MARK)[0]
