"""Carries steps out on idle GPUs, and takes all of them back if one fails."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Callable

from ..base.errors import GpunodeError
from ..base.process import last_lines, run
from ..gpu.mig_geometry import Shape, Survey
from ..gpu.nvml import mig_instances
from ..gpu.nvml.mig_geometry import read_survey
from .plan import Step, plan

_RESET_SECONDS = 180
_DISPLAY_MODULE = Path("/sys/module/nvidia_drm")


def carry_out(steps: Sequence[Step], vet: Callable[[Survey], None]) -> tuple[Survey, dict[str, str]]:
    """Returns the new state, and by UUID why a mode is still pending.

    `vet` may refuse once more when every GPU lists its profiles, which is before anything is destroyed.
    """
    try:
        return _carry_out(steps, vet)
    except GpunodeError as error:
        failures = [failure for step in steps if (failure := _restore(step.shape))]
        raise GpunodeError("\n".join([str(error), *(failures or ["The earlier layout is back."])])) from error


def _carry_out(steps: Sequence[Step], vet: Callable[[Survey], None]) -> tuple[Survey, dict[str, str]]:
    targets = [step.target for step in steps]
    turning_on = [
        it.shape for it in steps if it.target.wish.enabled and not (it.shape.enabled and it.shape.pending)
    ]
    survey, pending = _switch(turning_on, True)
    vet(survey)
    for step in _planned(steps, survey):
        if step.cuts and step.shape.enabled and step.target.wish.enabled:
            mig_instances.cut(step.shape, step.instances or ())
    # Last, because taking it back may need a reset.
    turning_off = [survey.shapes[target.uuid] for target in targets if not target.wish.enabled]
    for shape in turning_off:
        if shape.instances:
            mig_instances.cut(shape, ())
    survey, also_pending = _switch(turning_off, False)
    pending.update(also_pending)
    # The reboot may be refused, and until then these GPUs are of use only with their devices.
    if emptied := [shape for shape in turning_off if shape.instances and shape.gpu.uuid in also_pending]:
        for shape in emptied:
            mig_instances.cut(_now(shape, survey), shape.instances, keep=True)
        survey = read_survey()
    for step in _planned(steps, survey):
        if step.differs and step.target.uuid not in pending:
            raise GpunodeError(
                f"GPU {step.shape.gpu.index} has {step.shape} after it was given {step}. "
                "Stop the other program that changes MIG on this node."
            )
    return survey, pending


def _planned(steps: Sequence[Step], survey: Survey) -> list[Step]:
    for step in steps:
        _now(step.shape, survey)
    planned, refusals = plan([step.target for step in steps], survey)
    if refusals:
        raise GpunodeError("\n".join(refusals))
    return planned


def _now(shape: Shape, survey: Survey) -> Shape:
    if shape.gpu.uuid not in survey.shapes:
        raise GpunodeError(f"GPU {shape.gpu.index} no longer answers. Look for an Xid in `journalctl -k`.")
    return survey.shapes[shape.gpu.uuid]


def _switch(shapes: Sequence[Shape], enabled: bool) -> tuple[Survey, dict[str, str]]:
    """NVML resets an Ampere GPU by itself where it can. nvidia-smi gets a try at the others."""
    answers = {shape.gpu.uuid: mig_instances.set_mode(shape.gpu, enabled) for shape in shapes}
    survey = read_survey()
    waiting = [shape for shape in shapes if _now(shape, survey).enabled != enabled]
    resets = {shape.gpu.uuid: _reset(shape) for shape in waiting}
    if waiting:
        survey = read_survey()
    return survey, {
        shape.gpu.uuid: f"NVML: {answers[shape.gpu.uuid] or 'pending'}; nvidia-smi: {resets[shape.gpu.uuid]}"
        for shape in waiting
        if _now(shape, survey).enabled != enabled
    }


def _reset(shape: Shape) -> str:
    try:
        done = run(["nvidia-smi", "--gpu-reset", "--id", shape.gpu.uuid], check=False, timeout=_RESET_SECONDS)
    except GpunodeError as error:
        return str(error).rstrip(".")
    answer = " ".join(last_lines(done.stdout + done.stderr, 3).split()).rstrip(".")
    hint = "; `modprobe -r nvidia_drm` may let the reset through" if _DISPLAY_MODULE.exists() else ""
    return answer + hint


def _restore(before: Shape) -> str | None:
    """Returns what went wrong."""
    try:
        now = _now(before, read_survey())
        if now.enabled and not before.enabled:
            mig_instances.cut(now, ())
        if (now.enabled, now.pending) != (before.enabled, before.enabled):
            survey, pending = _switch([now], before.enabled)
            if pending:
                raise GpunodeError(f"Its mode changes at the next reboot ({pending[before.gpu.uuid]}).")
            now = _now(before, survey)
        if now.instances != before.instances:
            mig_instances.cut(now, before.instances, keep=True)
    except GpunodeError as error:
        return f"GPU {before.gpu.index} could not be put back to {before}. {error}"
    return None
