"""The record that `nvidia` is the default handler, and whether pods still rely on that."""

from __future__ import annotations

from ..base import stored
from ..base.errors import GpunodeError
from ..base.paths import DEFAULT_HANDLER
from ..host.changes import Changes
from ..kubelet import allocations
from ..kubelet.devices import CHECKPOINT
from ..plugin_config.load import installed_config

_MOUNTS = "/nvidia-container-devices"


def record(changes: Changes, is_nvidia: bool) -> None:
    """While the record is there, the device watch takes another default handler for a fault."""
    if is_nvidia:
        changes.write(DEFAULT_HANDLER, stored.render({"handler": "nvidia"}))
    else:
        changes.remove(DEFAULT_HANDLER)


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
