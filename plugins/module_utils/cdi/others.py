"""What is wrong with the specs of our kinds that we do not maintain. They are reported, and never touched."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from ..sharing.devices import Device
from . import registry, staleness
from .names import FILE_NAMES
from .spec_files import SpecFile
from .specs import CDI_VERSION


def complaints(folders: Sequence[Path], ours: Sequence[SpecFile], devices: Sequence[Device]) -> list[str]:
    found = registry.resolve(folders)
    # In a dry run the disk still has what these files held before.
    handled = {file.path for file in ours if file.foreign != file.path}
    texts = []
    for path, spec in found.specs.items():
        if path in handled or spec["kind"] not in FILE_NAMES:
            continue
        if reasons := staleness.reasons(spec, devices):
            texts.append(
                f"The CDI spec {path} is stale: {reasons[0]}. It is left as it is. "
                "Delete it, unless another program needs it and can write it again."
            )
        elif any(file.foreign == path for file in ours) and _is_newer(str(spec["cdiVersion"])):
            texts.append(
                f"{spec['kind']} is left to {path}, whose cdiVersion {spec['cdiVersion']} an older runtime "
                f"rejects. Delete that file to have one of version {CDI_VERSION} written."
            )
    rivals = {
        tuple(paths): name for name, paths in found.conflicts.items() if name.split("=")[0] in FILE_NAMES
    }
    texts += [
        f"No container can have {name}, because {' and '.join(map(str, paths))} each define it. Keep one."
        for paths, name in rivals.items()
        if len(set(paths) - handled) > 1
    ]
    return texts


def _is_newer(version: str) -> bool:
    return [int(n) for n in version.removeprefix("v").split(".")] > [int(n) for n in CDI_VERSION.split(".")]
