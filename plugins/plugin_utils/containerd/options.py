"""The options that containerd_config and crio_config share."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ansible.module_utils.parsing.convert_bool import boolean

from ...module_utils.core.errors import GpunodeError
from .planner import Wanted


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
