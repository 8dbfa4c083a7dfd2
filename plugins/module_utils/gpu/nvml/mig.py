"""Reads the MIG devices of one GPU, with or without privilege, and names their profiles as NVIDIA's plugin
does.
"""

from __future__ import annotations

import math
import re
from pathlib import Path
from typing import Any, NamedTuple

from ...base.files import read_text
from ..inventory import Gpu, MigDevice
from .library import dispensable, optional, text

# By NVML's constant for a GPU instance profile. The other profiles have no suffix.
SUFFIXES = {
    **dict.fromkeys((7, 8), "+me"),
    **dict.fromkeys((10, 11, 12, 17), "+gfx"),
    **dict.fromkeys((13, 14), "-me"),
    **dict.fromkeys((15, 16), "+me.all"),
}

_PROFILE = r"(?:([0-9]{1,4})c\.)?([0-9]{1,4})g\.([0-9]{1,4})gb([+-][a-z.]+)?"


class Profile(NamedTuple):
    compute_slices: int
    gpu_slices: int
    gigabytes: int
    suffix: str = ""

    def __str__(self) -> str:
        compute = "" if self.compute_slices == self.gpu_slices else f"{self.compute_slices}c."
        return f"{compute}{self.gpu_slices}g.{self.gigabytes}gb{self.suffix}"


def _from_name(name: str) -> Profile | None:
    """The profile in a MIG device's name, such as NVIDIA A100-SXM4-40GB MIG 1g.5gb."""
    return _matched(re.search(rf"\bMIG {_PROFILE}", name))


def parse(text: str) -> Profile | None:
    """None unless the whole text is a profile."""
    return _matched(re.fullmatch(_PROFILE, text))


def _matched(match: re.Match[str] | None) -> Profile | None:
    if not match:
        return None
    compute, slices, size, suffix = match.groups("")
    return Profile(int(compute or slices), int(slices), int(size), suffix)


def gigabytes(memory_mib: int, parent_bytes: int) -> int:
    """The share of the parent in eighths, times the parent's GiB, both rounded up. A half rounds up too."""
    eighths = -(-memory_mib * 2**20 * 8 // parent_bytes)
    parent_gib = -(-parent_bytes // 2**30)
    return (eighths * parent_gib + 4) // 8


_MIG_MINORS = Path("/proc/driver/nvidia-caps/mig-minors")
# The driver's table is fixed, and has thousands of lines. This has those of the GPUs with MIG devices.
_known_minors: dict[str, int] = {}
# By GPU model and profile ID. Finding one takes a call for each profile.
_known_suffixes: dict[tuple[str, int], str] = {}

# MigDevice's fields, and NVML's attributes for them.
_COUNTS = {
    "multiprocessors": "multiprocessorCount",
    "copy_engines": "sharedCopyEngineCount",
    "decoders": "sharedDecoderCount",
    "encoders": "sharedEncoderCount",
    "jpeg_engines": "sharedJpegCount",
    "ofa_engines": "sharedOfaCount",
}


def read_mig_devices(nvml: Any, parent: Any, gpu: Gpu) -> tuple[MigDevice, ...]:
    """In slot order. One that NVML will not identify is left out, since no pod could be given it."""
    slots = optional(nvml, "nvmlDeviceGetMaxMigDeviceCount", parent) or 0
    devices = []
    for slot in range(slots):
        try:
            devices.append(_device(nvml, parent, gpu, slot, slots))
        except nvml.NVMLError as error:
            # An empty slot, or one that was emptied between two calls.
            if error.value not in (nvml.NVML_ERROR_NOT_FOUND, nvml.NVML_ERROR_INVALID_ARGUMENT):
                raise
    return tuple(filter(None, devices))


def _device(nvml: Any, parent: Any, gpu: Gpu, slot: int, slots: int) -> MigDevice | None:
    handle = optional(nvml, "nvmlDeviceGetMigDeviceHandleByIndex", parent, slot)
    if handle is None:
        return None
    uuid = optional(nvml, "nvmlDeviceGetUUID", handle)
    gpu_instance = optional(nvml, "nvmlDeviceGetGpuInstanceId", handle)
    compute_instance = optional(nvml, "nvmlDeviceGetComputeInstanceId", handle)
    if None in (uuid, gpu_instance, compute_instance):
        return None
    attributes = optional(nvml, "nvmlDeviceGetAttributes", handle)
    named = _from_name(text(optional(nvml, "nvmlDeviceGetName", handle) or ""))
    profile = named if attributes is None else _from_attributes(attributes, named, gpu.memory, slots)
    if profile is None:
        return None
    suffix = _instance_suffix(nvml, parent, gpu.name, gpu_instance)
    return MigDevice(
        slot=slot,
        uuid=text(uuid),
        profile=str(profile if suffix is None else profile._replace(suffix=suffix)),
        gpu_instance=gpu_instance,
        compute_instance=compute_instance,
        memory_mib=_memory_mib(nvml, handle) if attributes is None else attributes.memorySizeMB,
        gpu_slices=profile.gpu_slices,
        compute_slices=profile.compute_slices,
        cap_minors=_cap_minors(gpu.minor, gpu_instance, compute_instance),
        **{field: getattr(attributes, name, 0) for field, name in _COUNTS.items()},
    )


def _from_attributes(
    attributes: Any, named: Profile | None, parent_memory: int | None, slots: int
) -> Profile:
    if parent_memory:
        size = gigabytes(attributes.memorySizeMB, parent_memory)
    else:  # In MIG mode, the whole GPU's memory may be privileged too.
        size = named.gigabytes if named else math.ceil(attributes.memorySizeMB / 1024)
    slices = attributes.gpuInstanceSliceCount
    # Short of the whole GPU, only a profile with the media extensions gets the optical flow engine.
    has_media = attributes.sharedOfaCount > 0 and slices < slots
    suffix = (named.suffix if named else "") or ("+me" if has_media else "")
    return Profile(attributes.computeInstanceSliceCount, slices, size, suffix)


def _instance_suffix(nvml: Any, parent: Any, model: str, gpu_instance: int) -> str | None:
    """The suffix by the GPU instance's own profile. None where NVML does not tell this process."""
    instance = dispensable(nvml, "nvmlDeviceGetGpuInstanceById", parent, gpu_instance)
    info = None if instance is None else dispensable(nvml, "nvmlGpuInstanceGetInfo", instance)
    if info is None:
        return None
    if (model, info.profileId) not in _known_suffixes:
        for constant in range(max(SUFFIXES) + 1):
            offered = dispensable(nvml, "nvmlDeviceGetGpuInstanceProfileInfo", parent, constant)
            if offered is not None:
                _known_suffixes[model, offered.id] = SUFFIXES.get(constant, "")
    return _known_suffixes.get((model, info.profileId))


def _memory_mib(nvml: Any, handle: Any) -> int:
    info = dispensable(nvml, "nvmlDeviceGetMemoryInfo", handle)
    return 0 if info is None else int(info.total) // 2**20


def _cap_minors(gpu_minor: int, gpu_instance: int, compute_instance: int) -> tuple[int, int] | None:
    instance = f"gpu{gpu_minor}/gi{gpu_instance}"
    names = (instance, f"{instance}/ci{compute_instance}")
    if not all(name in _known_minors for name in names):
        lines = re.findall(rf"(gpu{gpu_minor}/\S+)/access (\d+)", read_text(_MIG_MINORS) or "")
        _known_minors.update({name: int(minor) for name, minor in lines})
    outer, inner = map(_known_minors.get, names)
    return None if outer is None or inner is None else (outer, inner)
