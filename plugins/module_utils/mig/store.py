"""Writes and reads the layout that the node restores at boot."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..base import stored
from ..base.errors import GpunodeError
from ..base.files import read_text
from ..gpu.mig_geometry import Compute, Instance
from ..gpu.nvml import mig_profiles
from .layout import MigSpec, MigTarget

_FORMAT_VERSION = 1


def text_of(targets: Sequence[MigTarget]) -> str:
    gpus = [
        {
            "uuid": target.uuid,
            "pci_address": target.pci_address,
            "wish": asdict(target.spec),
            "device_uuids": target.device_uuids,
            "instances": [
                {**asdict(it), "compute": [c._asdict() for c in it.compute]} for it in target.instances
            ],
        }
        for target in targets
    ]
    return json.dumps({"version": _FORMAT_VERSION, "gpus": gpus}, indent=2, sort_keys=True) + "\n"


def load(path: Path) -> list[MigTarget]:
    """Empty where no layout is stored."""
    text = read_text(path)
    if text is None:
        return []
    try:
        record = stored.decode(
            text,
            _FORMAT_VERSION,
            lambda it: ValueError(f"it has format version {it!r}, and this release reads {_FORMAT_VERSION}"),
        )
        targets = [_target(**fields) for fields in record.pop("gpus")]
        if record:
            raise ValueError(f"it has the unknown key {min(record)}")
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise GpunodeError(
            f"{path} cannot be used ({error}). Apply the role gpunode.k8s.mig, which writes it."
        ) from error
    return targets


def _target(uuid: str, pci_address: str, wish: Any, instances: Any, device_uuids: Any) -> MigTarget:
    wanted = MigSpec(**wish)
    counts_ok = all(type(count) is int and count > 0 for count in wanted.devices.values())
    if not (isinstance(wanted.enabled, bool) and counts_ok):
        raise ValueError(f"the wish for {uuid} is malformed")
    parts = tuple(
        Instance(**{**it, "compute": tuple(Compute(**c) for c in it["compute"])}) for it in instances
    )
    for name in (*wanted.devices, *(it.profile for it in parts)):
        if mig_profiles.parse(name) is None:
            raise ValueError(f"{name} is no profile")
    return MigTarget(str(uuid), str(pci_address), wanted, parts, tuple(device_uuids))
