"""Plans containerd's config on the controller, which has a TOML parser, and has the node apply it."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any, ClassVar

from ansible.module_utils.parsing.convert_bool import boolean

from ..module_utils.core.errors import GpunodeError
from ..module_utils.core.paths import CONTAINERD_CONFIG, NVIDIA_RUNTIME
from ..module_utils.entry import Result
from ..plugin_utils.action import ControllerAction, require


def _cdi(value: Any) -> bool | None:
    try:
        return None if value == "keep" else bool(boolean(value))
    except TypeError as error:
        raise GpunodeError(f"cdi is {value!r}. Give true, false or keep.") from error


def _check_handler(params: dict[str, Any]) -> None:
    if params["nvidia_default"] and params["nvidia_runtime"] is False:
        raise GpunodeError(
            "nvidia_default needs the handler that `nvidia_runtime: false` takes away. Remove one of the two."
        )
    binary = params["nvidia_binary"]
    if binary and not binary.startswith("/"):
        raise GpunodeError(f"nvidia_binary is {binary!r}. Give an absolute path, or '' for a plain handler.")


class ActionModule(ControllerAction):
    argument_spec: ClassVar[dict[str, Any]] = {
        "path": {"type": "str", "default": CONTAINERD_CONFIG},
        "containerd_version": {"type": "str"},
        "cdi": {"type": "raw", "default": True},
        "nri": {"type": "bool"},
        "nvidia_runtime": {"type": "bool"},
        "nvidia_binary": {"type": "str", "default": NVIDIA_RUNTIME},
        "nvidia_default": {"type": "bool"},
        "state": {"type": "str", "choices": ["present", "absent"], "default": "present"},
        "executable": {"type": "str"},
        "service": {"type": "str"},
    }

    def work(self, params: dict[str, Any]) -> Result:
        require("tomlkit")
        # These need tomlkit, whose absence has to be reported first.
        from ..plugin_utils.containerd.planner import Wanted
        from ..plugin_utils.containerd.remote import Remote
        from ..plugin_utils.runtimes.containerd import converge

        _check_handler(params)
        wanted = Wanted(
            cdi=_cdi(params["cdi"]),
            nri=params["nri"],
            nvidia_runtime=params["nvidia_runtime"],
            nvidia_default=params["nvidia_default"],
            nvidia_binary=params["nvidia_binary"] or None,
            present=params["state"] == "present",
        )
        remote = Remote(
            self,
            params["path"],
            params["executable"],
            params["service"],
            version=params["containerd_version"],
        )
        survey = remote.survey()
        result = asdict(converge(remote, survey, wanted))
        result["files"] = result.pop("edited")
        return {**result, "containerd_version": survey.version}
