"""The kubelet's own books of devices, and which of the pods in them still exist."""

from __future__ import annotations

import base64
import glob
import json
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from ..base.errors import GpunodeError
from ..base.files import read_text
from .device_list import Claim

CHECKPOINT = "kubelet_internal_checkpoint"
CGROUPS = Path("/sys/fs/cgroup")


def device_entries(path: Path) -> list[dict[str, Any]]:
    """The checkpoint's entries, one for each container and resource. Raises for a file that is unusable."""
    return json.loads(read_text(path) or "")["Data"]["PodDeviceEntries"] or []


def checkpoint_entries(path: Path) -> Iterator[tuple[str, Claim]]:
    """Pod UIDs with their devices."""
    return ((uid, claim) for uid, _, claim in container_entries(path))


def container_entries(path: Path) -> Iterator[tuple[str, str, Claim]]:
    """Pod UIDs and container names with their devices. Like the kubelet, it skips an unreadable file."""
    try:
        for entry in device_entries(path):
            owner = str(entry["PodUID"]), str(entry.get("ContainerName"))
            for ids in entry["DeviceIDs"].values():
                yield from ((*owner, (str(entry["ResourceName"]), str(id))) for id in ids)
    except (GpunodeError, ValueError, KeyError, TypeError, AttributeError):
        return


def stored_answer(path: Path, resource: str, ids: Collection[str]) -> bytes | None:
    """The answer of Allocate that the kubelet keeps for the container with these devices."""
    try:
        for entry in device_entries(path):
            held = {id for each in entry["DeviceIDs"].values() for id in each}
            if entry["ResourceName"] == resource and held == set(ids):
                return base64.b64decode(entry["AllocResp"])
    except (GpunodeError, ValueError, KeyError, TypeError, AttributeError):
        return None
    return None


def allocated_pods(checkpoint: Path, text_in_answer: str) -> set[str]:
    """The UIDs of the pods whose Allocate answer has a text, such as a CDI name. Some may have ended.

    The kubelet uses that answer again whenever one of their containers restarts, after a reboot too.
    """
    if not checkpoint.exists():
        return set()
    try:
        entries = device_entries(checkpoint)
        # The answer is protobuf, which holds the names as plain text under either CDI strategy.
        mark = text_in_answer.encode()
        return {str(e["PodUID"]) for e in entries if mark in base64.b64decode(e["AllocResp"] or "")}
    except (ValueError, KeyError, TypeError) as error:
        raise GpunodeError(
            f"{checkpoint} cannot be read ({error}), so it is unknown which pods hold CDI devices. "
            "The kubelet writes it again at its next allocation."
        ) from error


def registered(path: Path) -> dict[str, set[str]]:
    """The healthy device IDs of each resource. A resource outlasts its plugin by five minutes."""
    try:
        resources = json.loads(read_text(path) or "")["Data"]["RegisteredDevices"] or {}
        return {str(name): set(map(str, ids or ())) for name, ids in resources.items()}
    except (GpunodeError, ValueError, KeyError, TypeError, AttributeError):
        return {}


def pod_cgroups(cgroups: Path = CGROUPS) -> str:
    """The names of the pods' cgroups, which hold their UIDs and go when a pod ends."""
    # systemd's names have underscores for the dashes.
    return " ".join(_pod_directories(cgroups)).replace("_", "-")


def pod_cgroup(uid: str, cgroups: Path = CGROUPS) -> str | None:
    """The directory of one pod's cgroup, or None if the node has no such pod."""
    endings = (f"pod{uid}", f"pod{uid.replace('-', '_')}.slice")
    return min((path for path in _pod_directories(cgroups) if path.endswith(endings)), default=None)


def _pod_directories(cgroups: Path) -> list[str]:
    # Version 1 has a directory for each controller, and pods that are not Guaranteed one for their class.
    patterns = [f"{cgroups}/{top}*kubepods*/{middle}*pod*" for top in ("", "*/") for middle in ("", "*/")]
    # Path.glob would raise for a directory that goes while it is read.
    return [path for pattern in patterns for path in glob.glob(pattern)]  # noqa: PTH207
