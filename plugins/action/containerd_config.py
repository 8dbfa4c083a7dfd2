"""Plans containerd's config on the controller, which has a TOML parser, and has the node apply it."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any, ClassVar

from ..module_utils.base.entry import Result
from ..module_utils.base.paths import CONTAINERD_CONFIG
from ..plugin_utils.framework.action import ControllerAction, require
from ..plugin_utils.runtime_config.options import OPTIONS, wanted_from


class ActionModule(ControllerAction):
    argument_spec: ClassVar[dict[str, Any]] = {
        "path": {"type": "str", "default": CONTAINERD_CONFIG},
        "containerd_version": {"type": "str"},
        **OPTIONS,
    }

    def work(self, params: dict[str, Any]) -> Result:
        require("tomlkit")
        # These need tomlkit, whose absence has to be reported first.
        from ..plugin_utils.runtime_config.containerd.backend import converge
        from ..plugin_utils.runtime_config.containerd.remote import Remote

        wanted = wanted_from(params)
        remote = Remote(
            self,
            params["path"],
            params["executable"],
            params["service"],
            version=params["containerd_version"],
        )
        survey = remote.survey()
        result = asdict(converge(remote, survey, wanted))
        del result["problems"], result["operator_handlers"]
        result["files"] = result.pop("edited")
        return {**result, "containerd_version": survey.version}
