"""The NVML calls that change MIG. Each has a session of its own, since a new mode makes handles stale."""

from __future__ import annotations

import ctypes
from collections import Counter
from collections.abc import Sequence
from typing import Any

from ...base.errors import GpunodeError
from ..inventory import Gpu
from ..mig_geometry import Compute, GpuProfile, Instance, MigGeometry
from . import library
from .mig_geometry import compute_profiles, explained, live_instances


def set_mode(gpu: Gpu, enabled: bool) -> str | None:
    """Returns NVML's reason if it has only made the mode pending."""
    with library.session() as nvml, explained(nvml, gpu, f"turn MIG {'on' if enabled else 'off'}"):
        mode = nvml.NVML_DEVICE_MIG_ENABLE if enabled else nvml.NVML_DEVICE_MIG_DISABLE
        activation = nvml.nvmlDeviceSetMigMode(nvml.nvmlDeviceGetHandleByUUID(gpu.uuid), mode)
        return None if activation == nvml.NVML_SUCCESS else str(nvml.NVMLError(activation))


def partition(geometry: MigGeometry, wanted: Sequence[Instance], *, keep: bool = False) -> None:
    """Give a GPU in MIG mode these instances, in this order.

    `keep` spares those that are already right or only lack compute instances, as they may be in use.
    """
    gpu = geometry.gpu
    with library.session() as nvml:
        kept = {}
        with explained(nvml, gpu, "destroy its MIG instances"):
            handle = nvml.nvmlDeviceGetHandleByUUID(gpu.uuid)
            for live in list(live_instances(nvml, handle, geometry.profiles)):
                if keep and (whole := next((it for it in wanted if _is_part(live.instance, it)), None)):
                    kept[whole] = live
                    continue
                for compute_handle in live.compute_handles:
                    nvml.nvmlComputeInstanceDestroy(compute_handle)
                nvml.nvmlGpuInstanceDestroy(live.handle)
        for instance in wanted:
            with explained(nvml, gpu, f"create {', '.join(instance.devices) or instance.profile}"):
                there = kept.get(instance)
                outer = there.handle if there else _create(nvml, handle, geometry.profiles, instance)
                missing = list(instance.compute)
                for compute in there.instance.compute if there else ():
                    missing.remove(compute)
                for compute in missing:
                    nvml.nvmlGpuInstanceCreateComputeInstance(
                        outer, _compute_id(nvml, outer, gpu, instance, compute)
                    )


def _is_part(part: Instance, whole: Instance) -> bool:
    same_place = (part.profile, part.start) == (whole.profile, whole.start)
    return same_place and not Counter(part.compute) - Counter(whole.compute)


def _create(nvml: Any, handle: Any, profiles: Sequence[GpuProfile], instance: Instance) -> Any:
    for profile in profiles:
        if profile.name == instance.profile and instance.start in profile.starts:
            placement = nvml.c_nvmlGpuInstancePlacement_t(instance.start, profile.size)
            return nvml.nvmlDeviceCreateGpuInstanceWithPlacement(handle, profile.id, ctypes.byref(placement))
    raise nvml.NVMLError(nvml.NVML_ERROR_INSUFFICIENT_RESOURCES)


def _compute_id(nvml: Any, outer: Any, gpu: Gpu, instance: Instance, compute: Compute) -> int:
    offered = compute_profiles(nvml, outer)
    fitting = [info for info in offered if info.sliceCount == compute.slices]
    if not fitting:
        sizes = ", ".join(sorted({f"{info.sliceCount}c" for info in offered}))
        raise GpunodeError(
            f"GPU {gpu.index} has no {compute.slices}c part of {instance.profile}. Use one of {sizes}."
        )
    # Of two with one slice, the later has more multiprocessors, and is for an instance that it fills.
    fills = len(instance.compute) == 1 and instance.devices == [instance.profile]
    best = max(fitting, key=lambda it: (it.id == compute.profile_id, it.multiprocessorCount if fills else 0))
    return int(best.id)
