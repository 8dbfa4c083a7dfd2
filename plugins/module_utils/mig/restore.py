"""Brings the stored layout back after a boot or a reload of the driver, and tells where it is not there."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from ..base.errors import GpunodeError
from ..gpu.inventory import Inventory
from ..gpu.mig_geometry import MigSurvey
from ..gpu.nvml.mig_geometry import read_survey
from .change import REFUSED, MigChange, MigOutcome
from .layout import MigTarget
from .plan import plan, recognise, unexplained


class _Restoration(MigChange):
    def __init__(
        self, targets: Sequence[MigTarget], stop_units: Sequence[str], root: Path, socket: str | None
    ) -> None:
        super().__init__(stop_units, root)
        self._targets, self._socket = targets, socket

    def runtime_socket(self) -> str | None:
        return self._socket

    def targets(self, survey: MigSurvey) -> list[MigTarget]:
        return recognise(self._targets, survey)[0]


def restore(
    stored: Sequence[MigTarget],
    stop_units: Sequence[str] = (),
    root: Path = Path("/"),
    runtime_socket: str | None = None,
) -> tuple[list[str], list[str]]:
    """Returns what was done and what failed. One GPU's trouble does not cost the others their layout."""
    survey = read_survey()
    found, missing = recognise(stored, survey)
    failures = [_missing(target) for target in unexplained(missing, survey)]
    outcomes = []
    try:
        outcomes.append(_Restoration(found, stop_units, root, runtime_socket).make(wait=False))
    except GpunodeError:
        for target in found:
            try:
                outcomes.append(_Restoration([target], stop_units, root, runtime_socket).make(wait=False))
            except GpunodeError as error:
                failures.append(str(error).removeprefix(f"{REFUSED}\n"))
    failures += [reason for outcome in outcomes if (reason := outcome.reboot_reason)]
    return [line for outcome in outcomes for line in _report(outcome)], failures


def differences(stored: Sequence[MigTarget], inventory: Inventory | None = None) -> list[str]:
    survey = read_survey(inventory)
    found, missing = recognise(stored, survey)
    steps, refusals = plan(found, survey)
    return [
        *map(_missing, unexplained(missing, survey)),
        *refusals,
        *(
            f"GPU {step.geometry.gpu.index} has {step.geometry}, but its stored MIG layout is {step}. "
            "Run site.yml."
            for step in steps
            if step.differs
        ),
    ]


def _missing(target: MigTarget) -> str:
    return (
        f"The stored MIG layout names {target.uuid} at {target.pci_address}, where NVML shows no GPU with "
        "MIG. Look for NVRM lines in `journalctl -k`. If it was removed, run site.yml."
    )


def _report(outcome: MigOutcome) -> list[str]:
    lines = []
    for step, now in zip(outcome.steps, outcome.targets):
        geometry = outcome.survey.geometries[now.uuid]
        lines.append(f"GPU {geometry.gpu.index} {'now has' if step.differs else 'already has'} {geometry}")
        if step.differs and not set(step.target.device_uuids) <= set(now.device_uuids):
            lines.append(
                f"The MIG devices of GPU {geometry.gpu.index} have other UUIDs than before. "
                "Delete the pods that held the old ones."
            )
    return lines
