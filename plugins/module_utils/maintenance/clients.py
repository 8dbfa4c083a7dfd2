"""Stops the services that keep GPUs open, and starts them again.

Each is recorded before it is stopped, so that the next run starts what a killed one left stopped.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence

from ..base.components import (
    CDI_REFRESH_UNIT,
    CDI_TRIGGER_UNIT,
    CDI_UNIT,
    COMPONENTS,
    DEVICES_UNIT,
    MIG_UNIT,
)
from ..base.errors import GpunodeError
from ..host import systemd

PERSISTENCED = "nvidia-persistenced.service"
FABRIC_MANAGER = "nvidia-fabricmanager.service"
IMEX = "nvidia-imex.service"

OUR_HOLDERS = tuple(unit for component in COMPONENTS for unit in component.gpu_holders)
DRIVER_DAEMONS = (PERSISTENCED, FABRIC_MANAGER, IMEX)
"""In the order of starting. They let a MIG change through, but not a reload of the driver."""
MONITORS = (
    "dcgm-exporter.service",
    "nvidia-dcgm-exporter.service",
    "nvsm.service",
    "nvsm-core.service",
    "nvidia-dcgm.service",
    "dcgm.service",
)
"""In the order of stopping. They stand in the way of both."""
DRIVER_CLIENTS = (
    *OUR_HOLDERS,  # First, so that the kubelet admits no more GPU pods.
    DEVICES_UNIT,
    CDI_TRIGGER_UNIT,
    CDI_REFRESH_UNIT,
    "nvidia-cdi-refresh.path",
    "nvidia-cdi-refresh.service",
    *MONITORS,
    "nvidia-powerd.service",
)
"""What a reload of the driver stops before the driver's daemons."""
AFTER_LOAD = (MIG_UNIT, CDI_UNIT)
"""A reload ends the MIG layout, and changes the libraries and device numbers that the specs name."""
ALL = (*DRIVER_CLIENTS, *DRIVER_DAEMONS, *AFTER_LOAD)
"""No drain has to wait for these."""

_TIMEOUT_SECONDS = 900


def running(units: Sequence[str]) -> list[str]:
    """The units that run, or wait for their next try. One that waits for its first start does not."""
    states = systemd.active_states(*units)
    if len(states) != len(units):
        raise GpunodeError("systemd does not say which daemons run. See `systemctl status`.")
    return [unit for unit, state in zip(units, states) if state not in ("inactive", "failed", "unknown")]


class Clients(ABC):
    """The services that one kind of change stops. A subclass says where they are recorded."""

    @abstractmethod
    def stopped(self) -> list[str]:
        """Those that are still to be started again, in the order of stopping."""

    @abstractmethod
    def record(self, units: list[str]) -> None:
        """Replace what `stopped` returns."""

    def starting(self, unit: str, *, again: bool) -> bool:
        """Whether to go on and start this unit."""
        return True

    def stop(self, units: Sequence[str]) -> list[str]:
        """Stop these units in their order, and return those that ran."""
        found = running(units)
        self.record(list(dict.fromkeys([*self.stopped(), *found])))
        for unit in found:
            systemd.control("stop", unit, timeout=_TIMEOUT_SECONDS)
        return found

    def start(self, *, again: Sequence[str] = (), wait: bool = True) -> list[str]:
        """Start what this run or a killed one stopped, and return a warning for each that fails.

        The driver's daemons come first, then a restart of the units in `again`, then the other clients.
        A caller that these units are ordered after must not `wait` for them.
        """
        stopped, warnings = self.stopped(), []
        daemons = [unit for unit in DRIVER_DAEMONS if unit in stopped]
        for unit in dict.fromkeys([*daemons, *again, *reversed(stopped)]):
            if not self.starting(unit, again=unit in again):
                continue
            if not systemd.control(
                "restart" if unit in again else "start",
                unit,
                wait=wait,
                check=False,
                timeout=_TIMEOUT_SECONDS,
            ):
                warnings.append(f"{unit} did not start again:\n{systemd.journal(unit, 5)}")
        self.record([])
        return warnings
