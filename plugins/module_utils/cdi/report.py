"""A node's CDI specs as a runtime sees them, for the module cdi_info."""

from __future__ import annotations

import base64
import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..base.entry import Result
from ..base.errors import GpunodeError
from ..base.files import read_text
from ..base.prerequisites import MissingPrerequisiteError
from ..gpu import nvml, pci
from ..sharing.devices import Device
from . import registry, staleness
from .encoding import decode, is_ours
from .names import GPU_KINDS
from .schema import InvalidSpecError, Spec

DEFAULT_FOLDERS = [str(folder) for folder in registry.DEFAULT]
FACTS = ("specs", "devices", "conflicts", "invalid", "stale", "overrides", "gpus_checked")


class _Loader:
    """A node without the program has no PyYAML. It hands such files over, and is asked again."""

    def __init__(self, parsed: Mapping[str, Result]) -> None:
        self._parsed = parsed
        self.unparsed: dict[str, str] = {}
        self.faults: dict[Path, str] = {}
        self.ours: set[Path] = set()

    def __call__(self, path: Path) -> Spec:
        try:
            text = read_text(path) or ""
        except GpunodeError as error:
            raise GpunodeError(f"{error} Run as root (`become: true`).") from error
        if is_ours(text):
            self.ours.add(path)
        answer = self._parsed.get(str(path), {})
        if "fault" in answer:
            self.faults[path] = answer["fault"]
            raise InvalidSpecError("see the controller's answer")
        try:
            return decode(answer.get("json", text))
        except MissingPrerequisiteError as error:
            self.unparsed[str(path)] = base64.b64encode(text.encode("utf-8", "surrogateescape")).decode()
            raise InvalidSpecError(str(error)) from error


def parse_for_node(unparsed: Mapping[str, str]) -> dict[str, Result]:
    """The controller's part."""
    answers = {}
    for path, packed in unparsed.items():
        try:
            spec = decode(base64.b64decode(packed).decode("utf-8", "surrogateescape"))
            answers[path] = {"json": json.dumps(spec, ensure_ascii=False)}
        except InvalidSpecError as error:
            answers[path] = {"fault": str(error)}
    return answers


def report(folders: Sequence[Path], parsed: Mapping[str, Result]) -> Result:
    for folder in folders:
        if not folder.is_absolute():
            raise GpunodeError(
                f"spec_dirs has {str(folder)!r}. Give absolute paths, as a runtime's config does."
            )
    loader = _Loader(parsed)
    found = registry.resolve(folders, loader)
    if loader.unparsed:
        return {"unparsed": loader.unparsed}
    remarks: list[str] = []
    gpus = _gpus(remarks) if any(spec["kind"] in GPU_KINDS for spec in found.specs.values()) else None
    stale = {path: staleness.reasons(spec, gpus) for path, spec in found.specs.items()}
    return {
        "specs": [_spec(path, spec, path in loader.ours) for path, spec in found.specs.items()],
        "devices": [
            {"name": name, "kind": it.spec["kind"], "path": str(it.path), "nodes": sorted(it.nodes)}
            for name, it in sorted(found.devices.items())
        ],
        "conflicts": [
            {"name": name, "paths": _texts(paths)} for name, paths in sorted(found.conflicts.items())
        ],
        "invalid": [
            {"path": str(p), "reason": loader.faults.get(p, why)} for p, why in found.invalid.items()
        ],
        "stale": [{"path": str(path), "reasons": reasons} for path, reasons in stale.items() if reasons],
        "overrides": [
            {"name": name, "path": str(found.devices[name].path), "overridden": _texts(paths)}
            for name, paths in sorted(found.overridden.items())
        ],
        "gpus_checked": gpus is not None,
        "remarks": remarks,
    }


def _spec(path: Path, spec: Spec, ours: bool) -> Result:
    edits = [part.get("containerEdits") or {} for part in (spec, *spec["devices"])]
    return {
        "path": str(path),
        "kind": spec["kind"],
        "cdi_version": str(spec["cdiVersion"]),
        "ours": ours,
        "devices": [str(device["name"]) for device in spec["devices"]],
        "hooks": sorted({str(hook["path"]) for part in edits for hook in part.get("hooks") or ()}),
    }


def _gpus(remarks: list[str]) -> list[Device] | None:
    try:
        inventory = nvml.read_inventory()
    except GpunodeError as error:
        if not pci.scan().gpus:
            return []
        remarks.append(f"The specs were not compared with the GPUs. {error}")
        return None
    remarks += map(str, inventory.unreadable)
    return [Device((mig or gpu).uuid, gpu, mig) for gpu in inventory.gpus for mig in (None, *gpu.mig_devices)]


def _texts(paths: Sequence[Path]) -> list[str]:
    return [str(path) for path in paths]
