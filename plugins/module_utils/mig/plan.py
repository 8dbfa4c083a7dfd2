"""What has to happen to each GPU. Nothing here touches one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..gpu.mig_geometry import Instance, Shape, Survey, count_devices, describe, listed
from . import presets
from .model import Target
from .placement import ImpossibleLayoutError, by_name, most_of, place


@dataclass(frozen=True)
class Step:
    shape: Shape
    target: Target
    instances: tuple[Instance, ...] | None  # None while the driver does not list the GPU's profiles.

    @property
    def switches(self) -> bool:
        return self.shape.enabled != self.target.wish.enabled

    @property
    def cuts(self) -> bool:
        return self.instances != self.shape.instances

    @property
    def differs(self) -> bool:
        return self.switches or self.cuts or self.shape.pending != self.shape.enabled

    @property
    def disturbs(self) -> bool:
        """Whether a device that could be in use goes away."""
        return self.switches or (self.cuts and bool(self.shape.instances))

    def __str__(self) -> str:
        wish = self.target.wish
        if self.instances is None:
            return listed(wish.devices) or f"all-{wish.stock}"
        return describe(wish.enabled, self.instances)


def plan(targets: Sequence[Target], survey: Survey) -> tuple[list[Step], list[str]]:
    """A step for each GPU whose wish is possible, and a refusal for each of the others."""
    steps = []
    refused: dict[str, list[str]] = {}
    for target in targets:
        shape = survey.shapes[target.uuid]
        if not shape.profiles:
            shape = replace(shape, profiles=_twin(shape, survey).profiles)
        try:
            steps.append(Step(shape, target, _instances(shape, target)))
        except ImpossibleLayoutError as error:
            reason = f"({shape.gpu.name}) {error} {_choices(shape)}"
            refused.setdefault(reason, []).append(str(shape.gpu.index))
    return steps, [f"GPU {', '.join(indices)} {reason}" for reason, indices in refused.items()]


def _twin(shape: Shape, survey: Survey) -> Shape:
    return next((it for it in survey.shapes.values() if it.profiles and it.pci_ids == shape.pci_ids), shape)


def _instances(shape: Shape, target: Target) -> tuple[Instance, ...] | None:
    wish = target.wish
    if not (wish.devices or wish.stock):
        return ()
    if not (shape.profiles or shape.enabled):
        return None
    devices = presets.devices_of(wish, shape.profiles)
    if count_devices(shape.instances) == devices:
        return shape.instances
    # The same places in the same order give the same UUIDs and indices, which pods' allocations name.
    places = {(profile.name, start) for profile in shape.profiles for start in profile.starts}
    if count_devices(target.instances) == devices and all(
        (it.profile, it.start) in places for it in target.instances
    ):
        return target.instances
    return place(devices, shape.profiles)


def _choices(shape: Shape) -> str:
    if not shape.profiles:
        return "Its driver lists no profiles. See `nvidia-smi mig -lgip`."
    profiles = sorted(by_name(shape.profiles).values(), key=lambda it: (it.slices, it.size, it.name))
    counts = ", ".join(f"{it.name} ({most_of(it, shape.profiles)})" for it in profiles)
    slices = max(it.slices for it in profiles)
    return f"Its profiles, with the most of each: {counts}. They share its memory and its {slices} slices."
