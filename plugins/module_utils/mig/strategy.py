"""Checks whether the device plugin could offer a layout that is not there yet."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ..base.errors import GpunodeError
from ..gpu.inventory import Gpu, Inventory, MigDevice, MigMode
from ..gpu.mig_geometry import MigSurvey
from ..plugin_config.model import Config
from ..sharing.resource_names import MIG_MODE_FIX, check_mig_layout
from ..sharing.resources import usable_gpus
from .placement import by_name
from .plan import MigStep

NEEDS_STRATEGY = (
    "the device plugin's MIG strategy none offers no MIG devices. "
    "Set device_plugin_mig_strategy to mixed or single."
)


def conflicts(steps: Sequence[MigStep], survey: MigSurvey, config: Config) -> list[str]:
    planned = {step.target.uuid: step for step in steps}
    gpus = tuple(
        _foreseen(planned[uuid]) if uuid in planned else it.gpu for uuid, it in survey.geometries.items()
    )
    usable = usable_gpus(Inventory("", None, gpus), config)
    partitioned = [str(gpu.index) for gpu in usable if gpu.uuid in planned and gpu.mig_mode == "enabled"]
    if partitioned and config.mig_strategy == "none":
        return [f"The layout has MIG on for GPU {', '.join(partitioned)}, but {NEEDS_STRATEGY}"]
    if config.mig_strategy == "none" and (
        left := [str(it.index) for it in usable if it.mig_mode == "enabled"]
    ):
        return [f"GPU {', '.join(left)} would stay in MIG mode, and is never offered whole. {MIG_MODE_FIX}"]
    if not steps or any(step.instances is None for step in steps):
        return []
    try:
        check_mig_layout(
            [replace(it, mig_devices=tuple(map(_comparable, it.mig_devices))) for it in usable], config
        )
    except GpunodeError as error:
        return [f"The device plugin could not offer this layout. {error}"]
    return []


def _foreseen(step: MigStep) -> Gpu:
    known = by_name(step.geometry.profiles)
    devices: list[MigDevice] = []
    for instance in step.instances or ():
        profile = known[instance.profile]
        for name, compute in zip(instance.devices, instance.compute):
            device = MigDevice(
                slot=len(devices),
                uuid="",
                profile=name,
                gpu_instance=0,
                compute_instance=0,
                memory_mib=profile.memory_mib,
                multiprocessors=profile.multiprocessors,
                gpu_slices=profile.slices,
                compute_slices=compute.slices,
            )
            devices.append(device)
    mode: MigMode = "enabled" if step.target.spec.enabled else "disabled"
    return replace(step.geometry.gpu, mig_mode=mode, mig_devices=tuple(devices))


def _comparable(mig: MigDevice) -> MigDevice:
    """Without what cannot be foreseen: the engines, and the multiprocessors of a part."""
    multiprocessors = mig.multiprocessors if mig.compute_slices == mig.gpu_slices else 0
    return MigDevice(
        mig.slot, "", mig.profile, 0, 0, mig.memory_mib, multiprocessors, mig.gpu_slices, mig.compute_slices
    )
