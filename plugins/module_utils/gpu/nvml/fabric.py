"""Asks a GPU about its NVLink fabric, which gives both its clique and a part of its health."""

from __future__ import annotations

import ctypes
from typing import Any

from .library import dispensable

ABSENT, COMPLETED = 0, 3
# Each call with the struct that it fills, the newer first.
_CALLS = {
    "nvmlDeviceGetGpuFabricInfoV": "c_nvmlGpuFabricInfoV_t",
    "nvmlDeviceGetGpuFabricInfo": "c_nvmlGpuFabricInfo_t",
}


def read_info(nvml: Any, handle: Any) -> Any:
    """The struct of the first call that answers, or None."""
    for call, struct in _CALLS.items():
        info = getattr(nvml, struct)() if hasattr(nvml, struct) else None
        if info is not None and dispensable(nvml, call, handle, ctypes.byref(info)) is not None:
            return info
    return None
