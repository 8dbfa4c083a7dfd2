"""What the threads that call NVML tell the monitor, and what the monitor tells the agent."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Callable, NamedTuple, Union

from ..module_utils.base.errors import GpunodeError
from ..module_utils.gpu.faults import Faults
from ..module_utils.gpu.inventory import Gpu, Inventory, Link, Telemetry
from ..module_utils.gpu.nvml.events import Xid
from ..module_utils.gpu.nvml.vitals import Vitals


@dataclass(frozen=True)
class Observation:
    """What the health monitor knows at one moment."""

    inventory: Inventory | None = None  # None until NVML has started.
    faults: Faults = field(default_factory=dict)
    quarantined: frozenset[str] = frozenset()  # Each of these has a fault that says so.
    problems: tuple[str, ...] = ()
    needs_restart: bool = False  # Only a new process can load the library that is on disk now.
    changing: frozenset[str] = frozenset()  # The GPUs whose MIG layout is being changed.


class Started(NamedTuple):
    driver_version: str
    cuda_version: str | None
    driver_instance: int | None
    gpu_count: int


class Stopped(NamedTuple):
    error: GpunodeError | None  # None if NVML was closed on purpose.
    unloaded: bool = False
    needs_restart: bool = False


class GpuReading(NamedTuple):
    gpu: Gpu
    vitals: Vitals
    xids: tuple[Xid, ...] = ()  # Those that came just before it was taken.
    telemetry: Telemetry | None = None
    deafness: str | None = None  # Why its XIDs are not received.


class LoneXid(NamedTuple):
    """An XID of a GPU that gave no reading in time."""

    gpu: Gpu
    xid: Xid


class Silence(NamedTuple):
    gpu_index: int
    reason: str
    lost: bool = False
    its_own_fault: bool = True  # Not so when the whole driver has gone.


class LinkReading(NamedTuple):
    gpus: tuple[Gpu, ...]
    links: tuple[Link, ...]


Report = Union[Started, Stopped, GpuReading, LoneXid, Silence, LinkReading]
# The flag says whether the report is news. If not, it waits for the next tick, which saves a wake-up.
Post = Callable[[Report, bool], None]
