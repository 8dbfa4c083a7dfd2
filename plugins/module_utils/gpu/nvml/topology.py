"""Reads how GPUs reach each other: over PCIe, NVLink and an NVLink fabric."""

from __future__ import annotations

import ctypes
from collections import Counter
from collections.abc import Sequence
from itertools import combinations
from typing import Any

from ..inventory import Gpu, Link
from .library import dispensable, optional, pci_address

FABRIC_ABSENT, FABRIC_COMPLETED = 0, 3
# Each call with the struct that it fills, the newer first.
_FABRIC_CALLS = {
    "nvmlDeviceGetGpuFabricInfoV": "c_nvmlGpuFabricInfoV_t",
    "nvmlDeviceGetGpuFabricInfo": "c_nvmlGpuFabricInfo_t",
}


def read_fabric_info(nvml: Any, handle: Any) -> Any:
    """The struct of the first call that answers, or None."""
    for call, struct in _FABRIC_CALLS.items():
        info = getattr(nvml, struct)() if hasattr(nvml, struct) else None
        if info is not None and dispensable(nvml, call, handle, ctypes.byref(info)) is not None:
            return info
    return None


def read_links(nvml: Any, gpus: Sequence[Gpu]) -> tuple[Link, ...]:
    """A link for each pair. What a GPU does not answer counts as no connection."""
    if len(gpus) < 2:
        return ()
    handles = {gpu.uuid: _ask(nvml, "nvmlDeviceGetHandleByIndex", gpu.index) for gpu in gpus}
    peers = {uuid: _nvlink_peers(nvml, handle) for uuid, handle in handles.items()}
    return tuple(
        Link(
            uuids=(one.uuid, other.uuid),
            pcie_level=_ask(
                nvml, "nvmlDeviceGetTopologyCommonAncestor", handles[one.uuid], handles[other.uuid]
            ),
            # A link carries traffic only if it is up at both ends.
            nvlinks=min(peers[one.uuid][other.pci_address], peers[other.uuid][one.pci_address]),
        )
        for one, other in combinations(gpus, 2)
    )


def _nvlink_peers(nvml: Any, handle: Any) -> Counter[str]:
    """How many of a GPU's enabled NVLinks end at each PCI address."""
    links = range(nvml.NVML_NVLINK_MAX_LINKS)
    enabled = (link for link in links if _ask(nvml, "nvmlDeviceGetNvLinkState", handle, link))
    remotes = (_ask(nvml, "nvmlDeviceGetNvLinkRemotePciInfo", handle, link) for link in enabled)
    return Counter(pci_address(remote) for remote in remotes if remote is not None)


def _ask(nvml: Any, call: str, *arguments: Any) -> Any:
    """Topology only ranks GPUs, so no failure here, a lost GPU's included, may cost the others theirs."""
    if any(argument is None for argument in arguments):
        return None
    try:
        return optional(nvml, call, *arguments)
    except nvml.NVMLError:
        return None
