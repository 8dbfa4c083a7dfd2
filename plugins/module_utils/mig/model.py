"""A declared MIG layout as plain values."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from ..gpu.mig_geometry import Instance


@dataclass(frozen=True)
class Wish:
    """What is declared for a GPU."""

    enabled: bool
    devices: Mapping[str, int] = field(default_factory=dict)
    stock: str | None = None  # In place of devices: `balanced`, or a profile to fill the GPU with.


@dataclass(frozen=True)
class Rule:
    """One entry of a layout. The last that covers a GPU counts."""

    wish: Wish
    gpus: tuple[str, ...] | None = None  # Indices, UUIDs and PCI addresses. None is all that have MIG.
    models: tuple[tuple[int, ...], ...] = ()  # The first one or two of Shape.pci_ids. Empty is any.
    tolerant: bool = False  # Whether it may name a GPU that the node lacks.


@dataclass(frozen=True)
class Target:
    """A GPU with its wish, and how that was last fulfilled."""

    uuid: str
    pci_address: str
    wish: Wish
    instances: tuple[Instance, ...] = ()
    device_uuids: tuple[str, ...] = ()
