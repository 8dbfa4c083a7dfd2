"""The XIDs that the driver reports for one GPU."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from .library import optional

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
