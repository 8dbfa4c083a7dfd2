"""Finds the pods that would take every GPU from the kubelet, once the NRI plugin begins to reserve GPUs."""

from __future__ import annotations

from pathlib import Path

from ...base import paths
from ...base.names import some
from ...cdi.names import GPU_KIND
from ...cri.containers import pod_annotations, running
from ...nri import keys, reservations

_ALL = f"{GPU_KIND}=all"


def problems(socket: str, state_dir: Path = paths.PLUGIN_STATE) -> list[str]:
    """For a node that has the NRI plugin. systemd makes the reservations' directory for one that reserves."""
    if (state_dir / reservations.FILE).parent.exists():
        return []
    try:
        uids = {uid for uid, it in pod_annotations(socket).items() if _ALL in keys.requested_by_any(it)}
        pods = sorted({it.pod for it in running(socket) if it.pod_uid in uids}) if uids else []
    except OSError:  # A runtime that does not answer is a problem of its own.
        return []
    if not pods:
        return []
    return [
        f"These pods have the annotation {_ALL}, and would from now on keep every GPU from all other pods: "
        f"{some(pods)}. Change a monitor's annotation to management.{_ALL}, and let a job end."
    ]
