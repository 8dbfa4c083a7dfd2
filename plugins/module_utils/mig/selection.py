"""Which GPUs a layout's rules are about."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ..base.errors import GpunodeError
from ..gpu.mig_geometry import Shape, Survey
from ..gpu.selectors import require_lasting_indices
from . import presets
from .model import Rule, Target, Wish
from .placement import ImpossibleLayoutError


def select(
    rules: Sequence[Rule], survey: Survey, stored: Sequence[Target], warnings: list[str]
) -> list[Target]:
    """In index order. Each keeps what is stored about its last cut."""
    warnings += [f"The MIG layout is applied to the other GPUs. {gpu}" for gpu in survey.unreadable]
    return [it for it in _select(rules, _with_missing(survey), stored, warnings) if it.uuid in survey.shapes]


def postponed(rules: Sequence[Rule], survey: Survey, stored: Sequence[Target]) -> list[Target]:
    """The targets of the GPUs that cannot be read. They are stored, so that each returns to its layout."""
    listed = _with_missing(survey)
    uuids = {target.uuid: target.device_uuids for target in stored}
    targets = [it for it in _select(rules, listed, stored, []) if it.uuid not in survey.shapes]
    unknown = [it for it in stored if it.uuid not in listed.shapes] if listed.unreadable else []
    return [*(replace(it, device_uuids=uuids.get(it.uuid, ())) for it in targets), *unknown]


def unexplained(missing: Sequence[Target], survey: Survey) -> list[Target]:
    """The stored GPUs whose absence the node does not report in another way, and has not forgotten."""
    listed = _with_missing(survey)
    known = {*listed.shapes, *(gpu.uuid for gpu in survey.forgotten)}.difference(survey.shapes)
    return [] if listed.unreadable else [target for target in missing if target.uuid not in known]


def _with_missing(survey: Survey) -> Survey:
    """A missing GPU is taken to be like a readable one of its model."""
    shapes = dict(survey.shapes)
    for gpu in (it.known for it in survey.unreadable if it.known):
        twin = next((it for it in survey.shapes.values() if it.gpu.name == gpu.name), Shape(gpu, (0, 0)))
        shapes[gpu.uuid] = Shape(gpu, twin.pci_ids, profiles=twin.profiles)
    return replace(survey, shapes=shapes, unreadable=tuple(it for it in survey.unreadable if not it.known))


def _select(
    rules: Sequence[Rule], survey: Survey, stored: Sequence[Target], warnings: list[str]
) -> list[Target]:
    _check_names(rules, survey, warnings)
    wishes: dict[str, Wish] = {}
    for rule in rules:
        covered = [shape for shape in survey.shapes.values() if _covers(rule, shape)]
        capable = [shape for shape in covered if shape.gpu.mig_mode is not None]
        for shape in covered:
            if shape.gpu.mig_mode is None and rule.gpus is not None and rule.wish.enabled:
                raise GpunodeError(
                    f"GPU {shape.gpu.index} ({shape.gpu.name}) has no MIG. Take it out of the layout."
                )
        # If no GPU has a stock layout, all stay, to be refused with their profiles.
        suited = [shape for shape in capable if _suits(rule.wish, shape)] or capable
        warnings += [
            f"GPU {shape.gpu.index} ({shape.gpu.name}) has no all-{rule.wish.stock}, and is left as it is."
            for shape in capable
            if shape not in suited
        ]
        wishes.update({shape.gpu.uuid: rule.wish for shape in suited})
    if not wishes and any(rule.wish.enabled for rule in rules):
        warnings.append("The MIG layout covers no GPU of this node that has MIG, so it has no effect.")
    earlier = {target.uuid: target for target in stored}
    targets = [
        Target(uuid, it.gpu.pci_address, wishes[uuid]) for uuid, it in survey.shapes.items() if uuid in wishes
    ]
    return [replace(it, instances=earlier.get(it.uuid, it).instances) for it in targets]


def recognise(stored: Sequence[Target], survey: Survey) -> tuple[list[Target], list[Target]]:
    """The stored GPUs that are there, and those that are not.

    Another card at a stored address takes over: after a repair, or when a cloud machine starts on a new host.
    """
    known = {target.uuid for target in stored}
    newcomers = {it.gpu.pci_address: uuid for uuid, it in survey.shapes.items() if uuid not in known}
    # The node knows that these were not replaced, so a card at their address has only moved there.
    gone = {gpu.uuid for gpu in (*survey.forgotten, *(it.known for it in survey.unreadable)) if gpu}
    found, missing = [], []
    for target in stored:
        heir = None if target.uuid in gone else newcomers.get(target.pci_address)
        uuid = target.uuid if target.uuid in survey.shapes else heir
        if uuid is None or (survey.shapes[uuid].gpu.mig_mode is None and target.wish.enabled):
            missing.append(target)
        else:
            found.append(replace(target, uuid=uuid))
    return found, missing


def _names(shape: Shape) -> set[str]:
    return {str(shape.gpu.index), shape.gpu.uuid, shape.gpu.pci_address}


def _covers(rule: Rule, shape: Shape) -> bool:
    is_model = not rule.models or any(shape.pci_ids[: len(ids)] == ids for ids in rule.models)
    return is_model and (rule.gpus is None or not _names(shape).isdisjoint(rule.gpus))


def _suits(wish: Wish, shape: Shape) -> bool:
    try:
        presets.devices_of(wish, shape.profiles)
    except ImpossibleLayoutError:
        return not shape.profiles
    return True


def _check_names(rules: Sequence[Rule], survey: Survey, warnings: list[str]) -> None:
    present = {name for shape in survey.shapes.values() for name in _names(shape)}
    for rule in rules:
        require_lasting_indices(rule.gpus or (), survey.numbering_error)
        absent = [name for name in rule.gpus or () if name not in present]
        # A GPU that NVML has never read may have any UUID and address.
        unread = {str(gpu.index) for gpu in survey.unreadable}
        absent = [name for name in absent if name not in unread and (name.isdigit() or not unread)]
        if not absent:
            continue
        complaint = f"The MIG layout names GPU {', '.join(absent)}, which this node does not have."
        if not rule.tolerant:
            raise GpunodeError(f"{complaint} Compare it with `gpunode status`.")
        if any(_covers(replace(rule, gpus=None), shape) for shape in survey.shapes.values()):
            warnings.append(complaint)
