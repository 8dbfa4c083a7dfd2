"""What the health monitor knows at one moment."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from ..module_utils.gpu.inventory import Inventory


@dataclass(frozen=True)
class Observation:
    inventory: Inventory | None = None  # None until NVML has started.
    # Reasons by the UUID of a GPU or MIG device. A GPU's covers its MIG devices.
    unhealthy: Mapping[str, str] = field(default_factory=dict)
    quarantined: frozenset[str] = frozenset()  # These are among the unhealthy.
    problems: tuple[str, ...] = ()
    needs_restart: bool = False  # Only a new process can load the library that is on disk now.
    changing: frozenset[str] = frozenset()  # Those of the unhealthy whose MIG layout is being changed.
