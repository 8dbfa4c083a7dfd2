"""Describes how a GPU is partitioned into MIG devices, and how it could be, as plain values."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from .inventory import Gpu, UnreadableGpu


@dataclass(frozen=True)
class GpuProfile:
    """One kind of GPU instance."""

    name: str
    id: int
    slices: int
    most: int
    starts: tuple[int, ...]
    size: int  # In memory slices, as the starts are.
    memory_mib: int = 0
    multiprocessors: int = 0
    ofa_engines: int = 0


class Compute(NamedTuple):
    """One compute instance."""

    slices: int
    profile_id: int | None = None  # None leaves the choice among those of this size open.


@dataclass(frozen=True)
class Instance:
    """One GPU instance."""

    profile: str
    start: int
    compute: tuple[Compute, ...]

    @property
    def devices(self) -> list[str]:
        slices = int(self.profile.partition("g")[0])
        return [
            self.profile if it.slices == slices else f"{it.slices}c.{self.profile}" for it in self.compute
        ]


@dataclass(frozen=True)
class MigGeometry:
    """How one GPU is partitioned, and how it could be."""

    gpu: Gpu
    pci_ids: tuple[int, int]  # The device's and the subsystem's, each with its vendor's in the low half.
    pending: bool = False  # Whether MIG is on after the next reset.
    profiles: tuple[GpuProfile, ...] = ()  # Old drivers list none while MIG is off.
    instances: tuple[Instance, ...] = ()  # In the order of their devices' slots.

    @property
    def enabled(self) -> bool:
        return self.gpu.mig_mode == "enabled"

    def __str__(self) -> str:
        waiting = "" if self.pending == self.enabled else f" ({'on' if self.pending else 'off'} is pending)"
        return describe(self.enabled, self.instances) + waiting


@dataclass(frozen=True)
class MigSurvey:
    geometries: Mapping[str, MigGeometry]  # By UUID, in index order.
    unreadable: tuple[UnreadableGpu, ...] = ()
    forgotten: tuple[Gpu, ...] = ()
    numbering_error: str | None = None


def count_devices(instances: Iterable[Instance]) -> Counter[str]:
    """A GPU instance without a compute instance is no device, and equals nothing that can be declared."""
    return Counter(name for it in instances for name in it.devices or [f"{it.profile} (empty)"])


def listed(devices: Mapping[str, int]) -> str:
    return ", ".join(f"{count} x {name}" for name, count in sorted(devices.items()))


def describe(enabled: bool, instances: Iterable[Instance]) -> str:
    return (listed(count_devices(instances)) or "MIG on, no devices") if enabled else "MIG off"
