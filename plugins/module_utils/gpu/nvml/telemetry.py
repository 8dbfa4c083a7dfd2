"""One GPU's gauges."""

from __future__ import annotations

from typing import Any

from ..inventory import Telemetry
from .library import dispensable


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
