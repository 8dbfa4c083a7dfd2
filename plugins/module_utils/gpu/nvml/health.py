"""Reads what one GPU says about its own health: its vital signs, its gauges and its XIDs."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from ..inventory import Telemetry
from . import topology as fabric
from .library import dispensable, optional


def read_telemetry(nvml: Any, index: int) -> Telemetry:
    """Raises nvml.NVMLError if the GPU is lost."""
    handle = nvml.nvmlDeviceGetHandleByIndex(index)
    rates = dispensable(nvml, "nvmlDeviceGetUtilizationRates", handle)
    memory = _memory(nvml, handle)
    milliwatts = dispensable(nvml, "nvmlDeviceGetPowerUsage", handle)
    return Telemetry(
        utilization=None if rates is None else rates.gpu,
        memory_utilization=None if rates is None else rates.memory,
        memory_used=None if memory is None else memory.used,
        memory_free=None if memory is None else memory.free,
        temperature=_temperature(nvml, handle),
        power=None if milliwatts is None else milliwatts / 1000,
    )


def _memory(nvml: Any, handle: Any) -> Any:
    """The first version of the call counts the driver's reserve as used, so it is the last resort."""
    version = getattr(nvml, "nvmlMemory_v2", None)
    memory = dispensable(nvml, "nvmlDeviceGetMemoryInfo", handle, version) if version else None
    return dispensable(nvml, "nvmlDeviceGetMemoryInfo", handle) if memory is None else memory


def _temperature(nvml: Any, handle: Any) -> int | None:
    # NVIDIA has deprecated the first call, and old drivers lack the second.
    for call in ("nvmlDeviceGetTemperature", "nvmlDeviceGetTemperatureV"):
        degrees: int | None = dispensable(nvml, call, handle, nvml.NVML_TEMPERATURE_GPU)
        if degrees is not None:
            return degrees
    return None


Fabric = Literal["joining", "failed", "joined"]

_UNCORRECTED, _VOLATILE = 1, 0
_RECOVERY_ACTION_FIELD = 230


@dataclass(frozen=True)
class Vitals:
    """None stands for what this GPU or driver does not tell."""

    energy: int | None = None  # In millijoules since the driver last started the GPU.
    uncorrectable: int | None = None  # ECC errors since then.
    remapping_failed: bool | None = None
    fabric: Fabric | None = None
    recovery_action: int | None = None  # 0 is none.


def read_vitals(nvml: Any, handle: Any) -> Vitals:
    """Raises nvml.NVMLError if the GPU is lost."""
    rows = dispensable(nvml, "nvmlDeviceGetRemappedRows", handle)
    fields = dispensable(nvml, "nvmlDeviceGetFieldValues", handle, [_RECOVERY_ACTION_FIELD])
    return Vitals(
        energy=dispensable(nvml, "nvmlDeviceGetTotalEnergyConsumption", handle),
        uncorrectable=dispensable(nvml, "nvmlDeviceGetTotalEccErrors", handle, _UNCORRECTED, _VOLATILE),
        remapping_failed=None if rows is None else bool(rows[3]),
        fabric=_fabric(nvml, handle),
        recovery_action=None if fields is None or fields[0].nvmlReturn else fields[0].value.uiVal,
    )


def read_layout(nvml: Any, handle: Any) -> tuple[object, ...]:
    """A value that changes with the GPU's identity or its MIG devices, for far fewer calls than read_gpu."""
    uuid = nvml.nvmlDeviceGetUUID(handle)
    modes = optional(nvml, "nvmlDeviceGetMigMode", handle)
    if not (modes and modes[0]):
        return (uuid,)
    slots = range(optional(nvml, "nvmlDeviceGetMaxMigDeviceCount", handle) or 0)
    devices = (dispensable(nvml, "nvmlDeviceGetMigDeviceHandleByIndex", handle, slot) for slot in slots)
    # The name holds the profile, which may change under the same UUID.
    calls = ("nvmlDeviceGetUUID", "nvmlDeviceGetName")
    return uuid, [device and [dispensable(nvml, call, device) for call in calls] for device in devices]


def _fabric(nvml: Any, handle: Any) -> Fabric | None:
    info = fabric.read_fabric_info(nvml, handle)
    if info is None or info.state == fabric.FABRIC_ABSENT:
        return None
    if info.state != fabric.FABRIC_COMPLETED:
        return "joining"
    if info.status == nvml.NVML_ERROR_NOT_SUPPORTED:
        return None
    return "failed" if info.status else "joined"


_XID_EVENT = 8
_NO_INSTANCE = 0xFFFFFFFF


@dataclass(frozen=True)
class Xid:
    number: int
    gpu_instance: int | None = None
    compute_instance: int | None = None


def subscribe(nvml: Any, index: int) -> Any:
    """An event set for this GPU alone, or None where it reports no XIDs.

    A failed wait names no GPU. In a shared set, one lost GPU would silence the others.
    """
    handle = nvml.nvmlDeviceGetHandleByIndex(index)
    supported = optional(nvml, "nvmlDeviceGetSupportedEventTypes", handle)
    if supported is not None and not supported & _XID_EVENT:
        return None
    events = optional(nvml, "nvmlEventSetCreate")
    if events is None:
        return None
    try:
        nvml.nvmlDeviceRegisterEvents(handle, _XID_EVENT, events)
    except nvml.NVMLError as error:
        free(nvml, events)
        if is_unsupported(nvml, error):
            return None
        raise
    return events


def next_xid(nvml: Any, events: Any, seconds: float) -> Xid | None:
    """None if there was none. That answer may come before the time is up."""
    try:
        event = nvml.nvmlEventSetWait_v2(events, int(seconds * 1000))
    except nvml.NVMLError as error:
        if error.value == nvml.NVML_ERROR_TIMEOUT:
            return None
        raise
    if not event.eventType & _XID_EVENT:
        return None
    ids = (event.gpuInstanceId, event.computeInstanceId)
    return Xid(event.eventData, *(None if id == _NO_INSTANCE else id for id in ids))


def is_unsupported(nvml: Any, error: Exception) -> bool:
    return getattr(error, "value", None) in (
        nvml.NVML_ERROR_NOT_SUPPORTED,
        nvml.NVML_ERROR_FUNCTION_NOT_FOUND,
    )


def free(nvml: Any, events: Any) -> None:
    with suppress(nvml.NVMLError):
        nvml.nvmlEventSetFree(events)
