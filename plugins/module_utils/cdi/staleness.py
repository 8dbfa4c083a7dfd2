"""Why a spec no longer describes the node, whoever wrote it."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..base.errors import GpunodeError
from ..gpu.inventory import Device
from . import registry
from .coverage import is_gone, mismatch, named_paths
from .names import FILE_NAMES, GPU_KINDS
from .registry import Resolved
from .schema import Spec
from .spec_files import SpecFile
from .specs import CDI_VERSION

# A UUID, or an index as the strategies `index` and `type-index` write it.
_DEVICE_NAME = re.compile(r"((?:GPU|MIG)-.+)|(?:gpu|mig)?(\d+(?::\d+)?)")


def reasons(spec: Spec, devices: Sequence[Device] | None) -> list[str]:
    """`devices` are the node's GPUs and MIG devices, or None where they are unknown."""
    found = [f"{path} does not exist" for path in named_paths(spec) if is_gone(path)]
    found += _renumbered(spec)
    if devices is not None and spec["kind"] in GPU_KINDS:
        found += _misnamed(spec, devices)
    return list(dict.fromkeys(found))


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


def complaints(directories: Sequence[Path], ours: Sequence[SpecFile], devices: Sequence[Device]) -> list[str]:
    """Warnings about other programs' specs of our kinds, which are never touched."""
    # In a dry run the disk still has what these files held before.
    handled = {file.path for file in ours if file.foreign != file.path}
    if not registry.spec_paths(directories, handled):
        return []
    found = registry.resolve(directories)
    texts = []
    for path, spec in found.specs.items():
        if path in handled or spec["kind"] not in FILE_NAMES:
            continue
        if faults := reasons(spec, devices):
            texts.append(
                f"The CDI spec {path} is stale: {faults[0]}. It is left as it is. "
                "Delete it, unless another program needs it and can write it again."
            )
        elif any(file.foreign == path for file in ours) and _is_newer(str(spec["cdiVersion"])):
            texts.append(
                f"{spec['kind']} is left to {path}, whose cdiVersion {spec['cdiVersion']} an older runtime "
                f"rejects. Delete that file to have one of version {CDI_VERSION} written."
            )
    conflicts = {
        tuple(paths): name for name, paths in found.conflicts.items() if name.split("=")[0] in FILE_NAMES
    }
    texts += [
        f"No container can have {name}, because {' and '.join(map(str, paths))} each define it. Keep one."
        for paths, name in conflicts.items()
        if len(set(paths) - handled) > 1
    ]
    return texts


def _is_newer(version: str) -> bool:
    return [int(n) for n in version.removeprefix("v").split(".")] > [int(n) for n in CDI_VERSION.split(".")]
