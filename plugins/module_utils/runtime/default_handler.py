"""Tells whether pods still rely on `nvidia` being the default handler."""

from __future__ import annotations

from ..base.errors import GpunodeError
from ..base.paths import DEFAULT_HANDLER
from ..kubelet import allocations
from ..kubelet.devices import CHECKPOINT
from ..plugin_config.load import installed_config

_MOUNTS = "/nvidia-container-devices"


def is_relied_on() -> bool:
    """Whether we made it the default, and pods have or may yet get their GPUs by `volume-mounts`."""
    if not DEFAULT_HANDLER.exists():
        return False
    try:
        if "volume-mounts" in installed_config().list_strategies:
            return True
        pods, existing = allocations.allocated_pods(CHECKPOINT, _MOUNTS), allocations.pod_cgroups()
    except GpunodeError:
        return True
    return any(uid in existing for uid in pods)
