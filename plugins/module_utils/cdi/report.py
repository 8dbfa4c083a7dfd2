"""Describes a node's CDI specs as a runtime sees them, for the module cdi_info."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..base.errors import GpunodeError
from ..base.files import read_text
from ..gpu import nvml, pci
from ..gpu.inventory import Device
from . import registry, staleness
from .encoding import decode, is_ours
from .names import GPU_KINDS
from .schema import Spec


@dataclass(frozen=True)
class SpecSummary:
    path: str
    kind: str
    cdi_version: str
    ours: bool
    devices: list[str]
    hooks: list[str]


@dataclass(frozen=True)
class CdiReport:
    """The module's documented results."""

    specs: list[SpecSummary]
    devices: list[dict[str, str | list[str]]]
    conflicts: list[dict[str, str | list[str]]]
    invalid: list[dict[str, str]]
    stale: list[dict[str, str | list[str]]]
    overrides: list[dict[str, str | list[str]]]
    gpus_checked: bool


def report(directories: Sequence[Path]) -> tuple[CdiReport, list[str]]:
    """The report, and warnings."""
    for directory in directories:
        if not directory.is_absolute():
            raise GpunodeError(
                f"spec_dirs has {str(directory)!r}. Give absolute paths, as a runtime's config does."
            )
    found = registry.resolve(directories, _load)
    remarks: list[str] = []
    gpus = _gpus(remarks) if any(spec["kind"] in GPU_KINDS for spec in found.specs.values()) else None
    stale = {path: staleness.reasons(spec, gpus) for path, spec in found.specs.items()}
    described = CdiReport(
        specs=[_summary(path, spec) for path, spec in found.specs.items()],
        devices=[
            {"name": name, "kind": it.spec["kind"], "path": str(it.path), "nodes": sorted(it.nodes)}
            for name, it in sorted(found.devices.items())
        ],
        conflicts=[{"name": name, "paths": _texts(paths)} for name, paths in sorted(found.conflicts.items())],
        invalid=[{"path": str(path), "reason": reason} for path, reason in found.invalid.items()],
        stale=[{"path": str(path), "reasons": reasons} for path, reasons in stale.items() if reasons],
        overrides=[
            {"name": name, "path": str(found.devices[name].path), "overridden": _texts(paths)}
            for name, paths in sorted(found.overridden.items())
        ],
        gpus_checked=gpus is not None,
    )
    return described, remarks


def _load(path: Path) -> Spec:
    try:
        text = read_text(path) or ""
    except GpunodeError as error:
        raise GpunodeError(f"{error} Run as root (`become: true`).") from error
    return decode(text)


def _summary(path: Path, spec: Spec) -> SpecSummary:
    edits = [part.get("containerEdits") or {} for part in (spec, *spec["devices"])]
    return SpecSummary(
        path=str(path),
        kind=spec["kind"],
        cdi_version=str(spec["cdiVersion"]),
        ours=is_ours(read_text(path) or ""),
        devices=[str(device["name"]) for device in spec["devices"]],
        hooks=sorted({str(hook["path"]) for part in edits for hook in part.get("hooks") or ()}),
    )


def _gpus(remarks: list[str]) -> list[Device] | None:
    try:
        inventory = nvml.read_inventory()
    except GpunodeError as error:
        if not pci.scan().gpus:
            return []
        remarks.append(f"The specs were not compared with the GPUs. {error}")
        return None
    remarks += map(str, inventory.unreadable)
    return [Device(gpu, mig) for gpu in inventory.gpus for mig in (None, *gpu.mig_devices)]


def _texts(paths: Sequence[Path]) -> list[str]:
    return [str(path) for path in paths]
