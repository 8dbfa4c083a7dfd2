"""The options that containerd_config and crio_config share."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ansible.module_utils.parsing.convert_bool import boolean

from ...module_utils.base.errors import GpunodeError
from ...module_utils.base.paths import NVIDIA_RUNTIME

OPTIONS: dict[str, Any] = {
    "cdi": {"type": "raw", "default": True},
    "nri": {"type": "bool"},
    "nvidia_runtime": {"type": "bool"},
    "nvidia_binary": {"type": "str", "default": NVIDIA_RUNTIME},
    "nvidia_default": {"type": "bool"},
    "state": {"type": "str", "choices": ["present", "absent"], "default": "present"},
    "executable": {"type": "str"},
    "service": {"type": "str"},
}


@dataclass(frozen=True)
class Wanted:
    """True turns a feature on, False takes back our own edits for it, and None leaves it as it is."""

    cdi: bool | None = True
    nri: bool | None = None
    nvidia_runtime: bool | None = None
    nvidia_default: bool | None = None
    # None makes the handler a plain copy of the default one.
    nvidia_binary: str | None = NVIDIA_RUNTIME
    present: bool = True
    # With NRI, turn on the validator by which a pod can require our plugin. It goes when NRI does.
    nri_validator: bool = False
    # The admin did not ask for `nvidia_default`, so it must not open GPUs to all pods.
    default_is_implied: bool = False

    @property
    def handler(self) -> bool:
        return bool(self.nvidia_runtime or self.nvidia_default)

    def takes_back(self, feature: str) -> bool:
        if feature == "nri_validator":
            return self.takes_back("nri")
        if feature == "nvidia_default" and self.nvidia_runtime is False:
            return True
        return not self.present or vars(self).get(feature) is False


def _cdi(value: Any) -> bool | None:
    try:
        return None if value == "keep" else bool(boolean(value))
    except TypeError as error:
        raise GpunodeError(f"cdi is {value!r}. Give true, false or keep.") from error


def wanted_from(params: Mapping[str, Any]) -> Wanted:
    if params["nvidia_default"] and params["nvidia_runtime"] is False:
        raise GpunodeError(
            "nvidia_default needs the handler that `nvidia_runtime: false` takes away. Remove one of the two."
        )
    binary = params["nvidia_binary"]
    if binary and not binary.startswith("/"):
        raise GpunodeError(f"nvidia_binary is {binary!r}. Give an absolute path, or '' for a plain handler.")
    return Wanted(
        cdi=_cdi(params["cdi"]),
        nri=params["nri"],
        nvidia_runtime=params["nvidia_runtime"],
        nvidia_default=params["nvidia_default"],
        nvidia_binary=binary or None,
        present=params["state"] == "present",
    )
