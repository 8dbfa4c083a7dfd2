"""Works out what has to happen to each GPU. Nothing here touches one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..gpu.mig_geometry import Instance, MigGeometry, MigSurvey, count_devices, describe, listed
from . import layout
from .layout import MigTarget
from .placement import ImpossibleLayoutError, by_name, most_of, place


@dataclass(frozen=True)
class MigStep:
    geometry: MigGeometry
    target: MigTarget
    instances: tuple[Instance, ...] | None  # None while the driver does not list the GPU's profiles.

    @property
    def switches(self) -> bool:
        return self.geometry.enabled != self.target.spec.enabled

    @property
    def repartitions(self) -> bool:
        return self.instances != self.geometry.instances

    @property
    def differs(self) -> bool:
        return self.switches or self.repartitions or self.geometry.pending != self.geometry.enabled

    @property
    def disturbs(self) -> bool:
        """Whether a device that could be in use goes away."""
        return self.switches or (self.repartitions and bool(self.geometry.instances))

    def __str__(self) -> str:
        spec = self.target.spec
        if self.instances is None:
            return listed(spec.devices) or f"all-{spec.stock}"
        return describe(spec.enabled, self.instances)


def plan(targets: Sequence[MigTarget], survey: MigSurvey) -> tuple[list[MigStep], list[str]]:
    """A step for each GPU whose spec is possible, and a refusal for each of the others."""
    steps = []
    refused: dict[str, list[str]] = {}
    for target in targets:
        geometry = survey.geometries[target.uuid]
        if not geometry.profiles:
            geometry = replace(geometry, profiles=_twin(geometry, survey).profiles)
        try:
            steps.append(MigStep(geometry, target, _instances(geometry, target)))
        except ImpossibleLayoutError as error:
            reason = f"({geometry.gpu.name}) {error} {_choices(geometry)}"
            refused.setdefault(reason, []).append(str(geometry.gpu.index))
    return steps, [f"GPU {', '.join(indices)} {reason}" for reason, indices in refused.items()]


def _twin(geometry: MigGeometry, survey: MigSurvey) -> MigGeometry:
    return next(
        (it for it in survey.geometries.values() if it.profiles and it.pci_ids == geometry.pci_ids), geometry
    )


def _instances(geometry: MigGeometry, target: MigTarget) -> tuple[Instance, ...] | None:
    spec = target.spec
    if not (spec.devices or spec.stock):
        return ()
    if not (geometry.profiles or geometry.enabled):
        return None
    devices = layout.devices_of(spec, geometry.profiles)
    if count_devices(geometry.instances) == devices:
        return geometry.instances
    # The same places in the same order give the same UUIDs and indices, which pods' allocations name.
    places = {(profile.name, start) for profile in geometry.profiles for start in profile.starts}
    if count_devices(target.instances) == devices and all(
        (it.profile, it.start) in places for it in target.instances
    ):
        return target.instances
    return place(devices, geometry.profiles)


def _choices(geometry: MigGeometry) -> str:
    if not geometry.profiles:
        return "Its driver lists no profiles. See `nvidia-smi mig -lgip`."
    profiles = sorted(by_name(geometry.profiles).values(), key=lambda it: (it.slices, it.size, it.name))
    counts = ", ".join(f"{it.name} ({most_of(it, geometry.profiles)})" for it in profiles)
    slices = max(it.slices for it in profiles)
    return f"Its profiles, with the most of each: {counts}. They share its memory and its {slices} slices."
