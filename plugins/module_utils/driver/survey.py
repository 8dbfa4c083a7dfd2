"""Reads everything about a node that bears on its driver, in one pass."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ..gpu import pci
from ..host.system import System
from ..packages.model import Package, PackageManager
from . import modules, secure_boot
from .modules import Module

_RUNFILE_TRACES = (Path("/usr/bin/nvidia-uninstall"), Path("/var/lib/nvidia/log"))
# The kernel's names for the drivers of nouveau and nova_core.
_FREE_DRIVERS = {"nouveau": "nouveau", "NovaCore": "nova_core", "nova_core": "nova_core"}


@dataclass(frozen=True)
class DriverSurvey:
    system: System
    bus: pci.Bus
    on_disk: Mapping[str, Module | None]
    """For the running kernel, and then for the next to boot."""
    packages: Mapping[str, Package] = field(default_factory=dict)
    loaded: Module | None = None
    library: str | None = None
    runfile: Path | None = None
    """A trace of NVIDIA's .run installer."""
    enforced: bool = False
    """Whether the kernel loads only signed modules."""
    squatters: Mapping[str, bool] = field(default_factory=dict)
    """The free drivers that hold a GPU, each with whether it is in use."""

    @property
    def kernels(self) -> tuple[str, ...]:
        return tuple(self.on_disk)

    @property
    def module(self) -> Module | None:
        """The one that a load would bring."""
        return self.on_disk[self.system.kernel]


def read(system: System, manager: PackageManager) -> DriverSurvey:
    bus = pci.scan()
    return DriverSurvey(
        system=system,
        bus=bus,
        on_disk={kernel: modules.on_disk(kernel) for kernel in modules.needing_driver(system.kernel)},
        packages=manager.installed(),
        loaded=modules.loaded(),
        library=modules.library_version(),
        runfile=next((path for path in _RUNFILE_TRACES if path.exists()), None),
        enforced=secure_boot.enforced(),
        squatters={name: modules.use_count(name) > 0 for name in squatters(bus)},
    )


def squatters(bus: pci.Bus) -> list[str]:
    return sorted({_FREE_DRIVERS[gpu.driver] for gpu in bus.gpus if gpu.driver in _FREE_DRIVERS})
