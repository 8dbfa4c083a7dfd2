"""Plans CRI-O's drop-in on the controller, which has a TOML parser, and has the node apply it."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any, ClassVar

from ..module_utils.base.entry import Result
from ..plugin_utils.framework.action import ControllerAction, require
from ..plugin_utils.runtime_config.options import OPTIONS, wanted_from


class ActionModule(ControllerAction):
    argument_spec: ClassVar[dict[str, Any]] = {
        "path": {"type": "str"},
        "config_dir": {"type": "str"},
        "crio_version": {"type": "str"},
        **OPTIONS,
    }

    def work(self, params: dict[str, Any]) -> Result:
        require("tomlkit")
        # These need tomlkit, whose absence has to be reported first.
        from ..plugin_utils.runtime_config.crio.backend import converge
        from ..plugin_utils.runtime_config.crio.remote import Remote

        wanted = wanted_from(params)
        places = {name: params[name] for name in ("path", "config_dir", "executable", "service")}
        remote = Remote(self, **places, version=params["crio_version"])
        survey = remote.survey()
        result = asdict(converge(remote, survey, wanted))
        del result["edited"], result["problems"], result["operator_handlers"]
        return {**result, "crio_version": survey.version}
