"""The resource name of each GPU or MIG device, before any of them is shared."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from ..base.errors import GpunodeError
from ..gpu.inventory import Device, Gpu
from ..plugin_config.model import GPU_RESOURCE, MIG_PREFIX, Config, Pattern

MIG_MODE_FIX = (
    "Set device_plugin_mig_strategy to mixed or single, or turn MIG off: play once with "
    "`-e mig_layout=all-disabled`."
)


def named_devices(gpus: Iterable[Gpu], config: Config) -> list[tuple[str, Device]]:
    named = []
    for gpu in gpus:
        if config.mig_strategy == "none" or gpu.mig_mode != "enabled":
            named.append((_match(config.gpu_patterns, gpu.name) or GPU_RESOURCE, Device(gpu)))
            continue
        for mig in gpu.mig_devices:
            by_profile = MIG_PREFIX + mig.profile.replace("+", ".")
            default = GPU_RESOURCE if config.mig_strategy == "single" else by_profile
            named.append((_match(config.mig_patterns, mig.profile) or default, Device(gpu, mig)))
    return named


def check_mig_layout(gpus: Sequence[Gpu], config: Config) -> None:
    """Refuse a layout in which one resource name would stand for unlike devices."""
    cut = [gpu for gpu in gpus if gpu.mig_mode == "enabled"]
    if config.mig_strategy == "single" and cut:
        _check_uniform(cut, [gpu for gpu in gpus if gpu.mig_mode != "enabled"])
    if config.mig_strategy != "mixed":
        return
    for gpu in cut:
        for mig in gpu.mig_devices:
            if mig.compute_slices != mig.gpu_slices and not _match(config.mig_patterns, mig.profile):
                raise GpunodeError(
                    f"The MIG strategy mixed has no resource name for MIG device {gpu.index}:{mig.slot} "
                    f"({mig.profile}), which is only a part of its GPU instance. Give each GPU instance one "
                    "full compute instance, or name the profile under resources.mig."
                )


def _check_uniform(cut: Sequence[Gpu], whole: Sequence[Gpu]) -> None:
    if whole:
        raise GpunodeError(
            f"The MIG strategy single needs MIG on for all GPUs or for none, but it is on for {_list(cut)} "
            f"and off for {_list(whole)}. Make them alike, exclude some, or use the strategy mixed."
        )
    if empty := [gpu for gpu in cut if not gpu.mig_devices]:
        raise GpunodeError(
            f"The MIG strategy single needs MIG devices on every GPU, but there are none on {_list(empty)}. "
            "Create them, exclude the GPU, or use the strategy mixed."
        )
    kinds = {
        replace(mig, slot=0, uuid="", gpu_instance=0, compute_instance=0, cap_minors=None): (
            f"{gpu.index}:{mig.slot} is {mig.profile} ({mig.memory_mib} MiB, {mig.multiprocessors} SMs)"
        )
        for gpu in cut
        for mig in gpu.mig_devices
    }
    if len(kinds) > 1:
        raise GpunodeError(
            f"The MIG strategy single needs all MIG devices alike, but {' and '.join(kinds.values())}. "
            "Cut every GPU into one profile, or use the strategy mixed."
        )


def _match(patterns: Iterable[Pattern], text: str) -> str | None:
    for entry in patterns:
        # As in NVIDIA's plugin, the star is the only wildcard.
        if fnmatchcase(text, entry.pattern.replace("[", "[[]").replace("?", "[?]")):
            return entry.name
    return None


def _list(gpus: Iterable[Gpu]) -> str:
    return "GPU " + ", ".join(str(gpu.index) for gpu in gpus)
