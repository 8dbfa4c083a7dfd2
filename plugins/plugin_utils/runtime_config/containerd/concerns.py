"""What is worth a warning in a config that containerd accepts."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from ....module_utils.base.errors import GpunodeError
from ....module_utils.runtime.containerd.live import essentials
from ....module_utils.runtime.distributions.rancher.startup import OPERATOR_TOOLKIT
from ..contract import DesiredConfig
from ..toml_document import dotted
from .config_file import ConfigFile
from .effective import CRI_V2, RUNC_SHIM, ContainerdConfig

_MANAGED = re.compile(r"^[ \t]*#.*\b(ansible managed|managed by|do not edit)\b", re.IGNORECASE | re.MULTILINE)
_KUBESPRAY_VARIABLES = {
    "cdi": "enable_cdi",
    "nri": "nri_enabled",
    "nvidia_runtime": "containerd_additional_runtimes",
    "nvidia_default": "containerd_default_runtime",
}


def about_handlers(config: ContainerdConfig, *, default_was_asked_for: bool) -> Iterator[str]:
    now = config.settings()
    default = now.runtimes.get(now.default_runtime, {})
    binary = essentials(default)["BinaryName"]
    nvidias = now.default_runtime.startswith("nvidia") or "nvidia-container-runtime" in binary
    if nvidias and not default_was_asked_for:
        yield (
            f"containerd's default runtime, {now.default_runtime}, is NVIDIA's. It can expose GPUs to pods "
            "that request none, through NVIDIA_VISIBLE_DEVICES. Unless you need that, set "
            "default_runtime_name to runc."
        )
    if "nvidia" in now.runtimes and default.get("runtime_type") == RUNC_SHIM:
        drivers = {essentials(handler)["SystemdCgroup"] for handler in (default, now.runtimes["nvidia"])}
        if len(drivers) > 1:
            yield f"The handlers nvidia and {now.default_runtime} differ in SystemdCgroup. Make them agree."


def about_binary(config: ContainerdConfig, wanted: str) -> Iterator[str]:
    """Such as the GPU Operator's copy of the toolkit, which has a config of its own."""
    binary = essentials(config.settings().runtimes.get("nvidia", {}))["BinaryName"]
    if binary not in (wanted, PurePosixPath(wanted).name):
        yield other_binary(binary or "runc", wanted)


def other_binary(binary: str, wanted: str) -> str:
    return (
        f"Your handler nvidia runs {binary}, not {wanted}, so the toolkit's settings do not "
        "govern its pods. Remove that handler and play again to get one that they do."
    )


def is_the_operators(binary: str | None) -> bool:
    """Whether it is the GPU Operator's copy of the toolkit, whose config we do not harden."""
    return str(binary).startswith(f"{OPERATOR_TOOLKIT}/")


def require_safe_default(wanted: DesiredConfig, binary: str | None) -> None:
    """Refuse to make a handler the default unasked, if our hardening does not reach its program."""
    if wanted.default_is_implied and is_the_operators(binary):
        raise GpunodeError(
            "Without CDI, nvidia becomes the default handler. Yours runs the GPU Operator's toolkit in "
            f"{OPERATOR_TOOLKIT}, which may then give every GPU to any CUDA image. Remove that handler, or "
            "set container_runtime_nvidia_default: false."
        )


def about_files(config: ContainerdConfig) -> Iterator[str]:
    for file in config.files:
        for name in sorted({"cri", CRI_V2} - set(config.cri_names(file))):
            if any(file.get("plugins", name, key) is not None for key in ("enable_cdi", "containerd")):
                yield (
                    f"containerd {config.release} ignores the runtime settings under "
                    f"{dotted(('plugins', name))} in {file.path}, because it reads that file as "
                    f"version {config.version(file)}."
                )
        if file.edits and file.text != file.original:
            yield from _about_other_writers(config, file)


def _about_other_writers(config: ContainerdConfig, file: ConfigFile) -> Iterator[str]:
    if _by_kubespray(config, file):
        features = {edit.feature for edit in file.edits}
        names = [name for feature, name in _KUBESPRAY_VARIABLES.items() if feature in features]
        yield (
            f"{file.path} looks like kubespray's, which writes the whole file again on each run and so drops "
            f"this edit. Set {', '.join(names) or 'the same'} in kubespray, or run this play after it."
        )
    elif _MANAGED.search(file.original or ""):
        yield (
            f"A comment in {file.path} says that another tool writes it, which would drop this edit. "
            "Make the same setting in that tool, or run this play after it."
        )


def _by_kubespray(config: ContainerdConfig, file: ConfigFile) -> bool:
    """Its template has no header. kind names the same base spec, but sets no oom_score."""
    specs = [str(handler.get("base_runtime_spec")) for handler in config.settings().runtimes.values()]
    return file.get("oom_score") is not None and any(spec.endswith("/cri-base.json") for spec in specs)
