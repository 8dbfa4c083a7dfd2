"""The public module containerd_config."""

from __future__ import annotations

from typing import Any, ClassVar

from ..module_utils.base.paths import CONTAINERD_CONFIG
from ..module_utils.runtime.containerd import node
from ..plugin_utils.framework.action import Action, require
from ..plugin_utils.framework.runner import Result
from ..plugin_utils.framework.task import Task
from ..plugin_utils.runtime_config.containerd.backend import ContainerdBackend
from ..plugin_utils.runtime_config.contract import OPTIONS, from_options


class ActionModule(Action):
    argument_spec: ClassVar[dict[str, Any]] = {
        "path": {"type": "str", "default": CONTAINERD_CONFIG},
        "containerd_version": {"type": "str"},
        **OPTIONS,
    }

    def work(self, task: Task, params: dict[str, Any]) -> Result:
        require("tomlkit")
        wanted = from_options(params)
        at = node.ContainerdInstallation(
            params["path"], params["executable"], params["service"], version=params["containerd_version"]
        )
        runtime = ContainerdBackend.parse(task, task.node.unlogged.locked.read(node.read, at))
        return {**runtime.converge(wanted).as_result(), "containerd_version": runtime.version}
