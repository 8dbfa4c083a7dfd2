"""Describes a declared MIG layout as plain values, and works out the presets that nvidia-mig-parted ships."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ..gpu.mig_geometry import GpuProfile, Instance
from .placement import ImpossibleLayoutError, by_name, most_of

BALANCED = "balanced"
# By the GPU's slices: how many instances of each size.
_BALANCED = {7: {1: 2, 2: 1, 3: 1}, 4: {1: 2, 2: 1}}


@dataclass(frozen=True)
class MigSpec:
    """What is declared for a GPU."""

    enabled: bool
    devices: Mapping[str, int] = field(default_factory=dict)
    stock: str | None = None  # In place of devices: `balanced`, or a profile to fill the GPU with.


@dataclass(frozen=True)
class MigRule:
    """One entry of a layout. The last that covers a GPU counts."""

    spec: MigSpec
    gpus: tuple[str, ...] | None = None  # Indices, UUIDs and PCI addresses. None is all that have MIG.
    models: tuple[tuple[int, ...], ...] = ()  # The first one or two of its pci_ids. Empty is any.
    tolerant: bool = False  # Whether it may name a GPU that the node lacks.


@dataclass(frozen=True)
class MigTarget:
    """A GPU with its spec, and how that was last fulfilled."""

    uuid: str
    pci_address: str
    spec: MigSpec
    instances: tuple[Instance, ...] = ()
    device_uuids: tuple[str, ...] = ()


def devices_of(spec: MigSpec, profiles: Sequence[GpuProfile]) -> dict[str, int]:
    if spec.stock is None:
        return dict(spec.devices)
    if spec.stock == BALANCED:
        return _balanced(profiles)
    profile = by_name(profiles).get(spec.stock)
    if profile is None:
        raise ImpossibleLayoutError(f"has no profile {spec.stock}.")
    return {profile.name: max(most_of(profile, profiles), 1)}


def _balanced(profiles: Sequence[GpuProfile]) -> dict[str, int]:
    plain = sorted((it for it in profiles if it.name.endswith("gb")), key=lambda it: -it.size)
    smallest = {profile.slices: profile.name for profile in plain}
    counts = _BALANCED.get(max(smallest, default=0))
    if counts is None or not counts.keys() <= smallest.keys():
        raise ImpossibleLayoutError("has no balanced layout.")
    return {smallest[slices]: count for slices, count in counts.items()}
