"""Why a spec no longer describes the node, whoever wrote it."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..base.errors import GpunodeError
from ..sharing.devices import Device
from .coverage import mismatch, named_paths
from .names import GPU_KINDS
from .registry import Resolved
from .schema import Spec

# A UUID, or an index as the strategies `index` and `type-index` write it.
_DEVICE_NAME = re.compile(r"((?:GPU|MIG)-.+)|(?:gpu|mig)?(\d+(?::\d+)?)")


def reasons(spec: Spec, devices: Sequence[Device] | None) -> list[str]:
    """`devices` are the node's GPUs and MIG devices, or None where they are unknown."""
    found = [f"{path} does not exist" for path in named_paths(spec) if is_gone(path)]
    found += _renumbered(spec)
    if devices is not None and spec["kind"] in GPU_KINDS:
        found += _misnamed(spec, devices)
    return list(dict.fromkeys(found))


def is_gone(path: str) -> bool:
    """False for a path that this process may not look at."""
    try:
        Path(path).stat()
    except PermissionError:
        return False
    except (OSError, ValueError):
        return True
    return False


def _renumbered(spec: Spec) -> Iterator[str]:
    """A runtime trusts the numbers in a spec, and dynamic majors change when the driver is loaded again."""
    for part in (spec, *spec["devices"]):
        for node in (part.get("containerEdits") or {}).get("deviceNodes") or ():
            path = str(node.get("hostPath") or node["path"])
            try:
                number = Path(path).stat().st_rdev
            except (OSError, ValueError):
                continue
            stated, real = (
                f"{node.get('major')}:{node.get('minor') or 0}",
                f"{os.major(number)}:{os.minor(number)}",
            )
            if node.get("major") and stated != real:
                yield f"{path} is the device {real}, and not {stated}"


def _misnamed(spec: Spec, devices: Sequence[Device]) -> Iterator[str]:
    known = {name: device for device in devices for name in (device.uuid, device.index)}
    for entry in spec["devices"]:
        name = _DEVICE_NAME.fullmatch(str(entry["name"]))
        if not name:
            continue
        device = known.get(name[1] or name[2])
        try:
            fault = (
                mismatch(device, Resolved(Path(), spec, entry).nodes) if device else "NVML lists no device"
            )
        except GpunodeError:  # Its nodes are unknown, so the spec may be right.
            continue
        if fault:
            yield f"for {name[0]} {fault}"
