"""The wait that the kubelet's unit is ordered after. It always ends."""

from __future__ import annotations

from pathlib import Path

from ..daemon import notify
from ..health.monitor import STILL_STARTING
from ..kubelet.sockets import listens
from ..module_utils.base.components import PLUGIN_UNIT
from ..module_utils.base.errors import GpunodeError
from ..module_utils.base.paths import POD_RESOURCES_SOCKET
from ..module_utils.base.waiting import Deadline
from ..module_utils.host import systemd
from ..module_utils.kubelet.allocations import CHECKPOINT, checkpoint_entries
from ..module_utils.kubelet.device_list import uuid_of
from ..observability import snapshot
from ..observability.snapshot import units_of
from . import head_start

START_SECONDS = 120  # For the whole wait.
DEVICE_SECONDS = 45  # For the pods' devices, once the plugin runs.
_LOOK_SECONDS = 0.2
_OFF = "is not being started"


def prepare(state_dir: Path, kubelet_socket: Path, kubelet_root: Path, fallback: str | None) -> None:
    """Tell systemd when the kubelet may start, and see the plugin through that start.

    `fallback` is a unit to start where the plugin's own is off, if any pod has a device to come back to.
    """
    if listens(kubelet_socket):
        print("The kubelet is already running.")
        return
    checkpoint = kubelet_socket.with_name(CHECKPOINT)
    held = _held(checkpoint, kubelet_root)
    unit = PLUGIN_UNIT
    # After a move into a pod that has been undone or is not finished, the plugin's own unit is on.
    if fallback and _why_it_will_not_come(unit) == _OFF:
        unit = fallback
        if not held:
            print("No pod had a GPU.")
            return
        systemd.control("start", unit, wait=False, check=False)
    print(_wait(unit, state_dir, held), flush=True)
    if held and _lacking(state_dir, held) is not None:
        pod_resources = kubelet_root.joinpath(*POD_RESOURCES_SOCKET.parts[-2:])
        head_start.give(checkpoint, kubelet_socket, pod_resources, notify.notify_ready)


def _wait(unit: str, state_dir: Path, held: set[str]) -> str:
    """Return once the plugin can list these devices, or never will. Say which it was."""
    deadline, was_ready = Deadline(START_SECONDS), False
    for _ in deadline.attempts(_LOOK_SECONDS):
        lacking = _lacking(state_dir, held)
        # Twice in a row, because a plugin that needs new device rules exits just after its start.
        if was_ready and lacking == []:
            return "The device plugin is ready for the kubelet."
        was_ready = lacking == []
        if lacking is not None:
            deadline.shorten(DEVICE_SECONDS)
        elif reason := _why_it_will_not_come(unit):
            return f"Not waiting for {unit}, which {reason}."
    cause = f"has no healthy {', '.join(lacking)}" if lacking else "has not come up"
    return f"Waiting no longer: {unit} {cause}. The kubelet may reject the pods that had those GPUs."


def _held(checkpoint: Path, kubelet_root: Path) -> set[str]:
    """The UUIDs of the pods' devices. The checkpoint also has deleted pods, whose directories are gone."""
    return {
        uuid_of(id)
        for pod, (resource, id) in checkpoint_entries(checkpoint)
        if resource.startswith("nvidia.com/") and (kubelet_root / "pods" / pod).exists()
    }


def _lacking(state_dir: Path, held: set[str]) -> list[str] | None:
    """Those of the devices that may yet turn healthy, or None while no plugin has looked at the GPUs."""
    try:
        published = snapshot.read(state_dir)
    except snapshot.SnapshotError:  # It runs, and its disk is full.
        return sorted(held)
    if published is None or STILL_STARTING in published["problems"]:
        return None
    units = units_of(published)
    settled = (unit for unit in units if unit["health"] in ("healthy", "quarantined") or unit["excluded"])
    return sorted(held - {unit["uuid"] for unit in settled})


def _why_it_will_not_come(unit: str) -> str | None:
    try:
        values = systemd.properties(unit, "ActiveState", "SubState", "NRestarts", "Job", timeout=10)
    except GpunodeError:  # systemd can be busy at boot. The next look asks again.
        return None
    # One restart is part of a normal start, where the driver came after the unit's device rules.
    restarting = values["SubState"] == "auto-restart"
    if values["ActiveState"] == "failed" or int(values.get("NRestarts") or 0) + restarting > 1:
        return "has failed"
    if values["ActiveState"] == "inactive" and values.get("Job") in (None, "", "0"):
        return _OFF
    return None
