"""What the threads that call NVML tell the one that decides."""

from __future__ import annotations

from typing import Callable, NamedTuple, Union

from ..module_utils.base.errors import GpunodeError
from ..module_utils.gpu.inventory import Gpu, Link, Telemetry
from ..module_utils.gpu.nvml.events import Xid
from ..module_utils.gpu.nvml.vitals import Vitals


class Started(NamedTuple):
    driver_version: str
    cuda_version: str | None
    driver_instance: int | None
    gpu_count: int


class Stopped(NamedTuple):
    error: GpunodeError | None  # None if NVML was closed on purpose.
    unloaded: bool = False
    needs_restart: bool = False


class Reading(NamedTuple):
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


class Links(NamedTuple):
    gpus: tuple[Gpu, ...]
    links: tuple[Link, ...]


Report = Union[Started, Stopped, Reading, LoneXid, Silence, Links]
# The flag says whether the report is news. If not, it waits for the next tick, which saves a wake-up.
Post = Callable[[Report, bool], None]
