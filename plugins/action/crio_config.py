"""The public module crio_config."""

from __future__ import annotations

from typing import Any, ClassVar

from ..module_utils.runtime.crio import node
from ..plugin_utils.framework.action import Action, require
from ..plugin_utils.framework.runner import Result
from ..plugin_utils.framework.task import Task
from ..plugin_utils.runtime_config.contract import OPTIONS, from_options
from ..plugin_utils.runtime_config.crio.backend import CrioBackend


class ActionModule(Action):
    argument_spec: ClassVar[dict[str, Any]] = {
        "path": {"type": "str"},
        "config_dir": {"type": "str"},
        "crio_version": {"type": "str"},
        **OPTIONS,
    }

    def work(self, task: Task, params: dict[str, Any]) -> Result:
        require("tomlkit")
        wanted = from_options(params)
        at = node.CrioInstallation(
            params["path"],
            params["config_dir"],
            params["executable"],
            params["service"],
            version=params["crio_version"],
        )
        runtime = CrioBackend.parse(task, task.node.unlogged.locked.read(node.read, at))
        return {**runtime.converge(wanted).as_result(), "crio_version": runtime.version}
