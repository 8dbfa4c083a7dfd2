"""Describes one GPU."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from ...base.files import read_text
from .. import pci
from ..inventory import Gpu, MigMode
from . import fabric
from .library import dispensable, optional, pci_address, text
from .mig import read_mig_devices


def read_versions(nvml: Any) -> tuple[str, str | None]:
    """The driver's version, and that of the newest CUDA that it runs."""
    driver = text(nvml.nvmlSystemGetDriverVersion())
    cuda = dispensable(nvml, "nvmlSystemGetCudaDriverVersion")
    return driver, f"{cuda // 1000}.{cuda % 1000 // 10}" if cuda else None


def read_gpu(nvml: Any, index: int) -> Gpu:
    """Raises nvml.NVMLError if the GPU is lost, or cannot say what and where it is."""
    handle = nvml.nvmlDeviceGetHandleByIndex(index)
    address = pci_address(nvml.nvmlDeviceGetPciInfo(handle))
    memory = dispensable(nvml, "nvmlDeviceGetMemoryInfo", handle)
    gpu = Gpu(
        index=index,
        uuid=text(nvml.nvmlDeviceGetUUID(handle)),
        name=text(nvml.nvmlDeviceGetName(handle)),
        minor=nvml.nvmlDeviceGetMinorNumber(handle),
        pci_address=address,
        numa_node=_numa_node(address),
        memory=None if memory is None else memory.total,
        compute_capability=dispensable(nvml, "nvmlDeviceGetCudaComputeCapability", handle),
        mig_mode=_mig_mode(nvml, handle),
        clique=_clique(nvml, handle),
    )
    return replace(gpu, mig_devices=read_mig_devices(nvml, handle, gpu)) if gpu.mig_mode == "enabled" else gpu


def _mig_mode(nvml: Any, handle: Any) -> MigMode | None:
    # Not dispensable: after a passing error, a GPU that is cut up would be offered whole.
    modes = optional(nvml, "nvmlDeviceGetMigMode", handle)
    if modes is None:
        return None
    current, _pending = modes
    return "enabled" if current == nvml.NVML_DEVICE_MIG_ENABLE else "disabled"


def _clique(nvml: Any, handle: Any) -> str | None:
    info = fabric.read_info(nvml, handle)
    if info is None:
        return None
    # From the struct's memory: an old pynvml declares the UUID as text, which ends at a zero byte.
    field = type(info).clusterUuid
    cluster = bytes(info)[field.offset : field.offset + field.size]
    clique = getattr(info, "cliqueId", None)
    if info.state != fabric.COMPLETED or info.status or not any(cluster) or clique is None:
        return None
    groups = (cluster[:4], cluster[4:6], cluster[6:8], cluster[8:10], cluster[10:])
    return f"{'-'.join(group.hex() for group in groups)}.{clique}"


def _numa_node(address: str) -> int | None:
    node = (read_text(pci.DEVICES / address / "numa_node") or "").strip()
    return int(node) if node.isdigit() else None
