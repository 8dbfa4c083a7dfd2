"""The tasks of the role device_plugin that put the nodes into their DaemonSets."""

from __future__ import annotations

from typing import Any, ClassVar

from ..plugin_utils.components import device_plugin
from ..plugin_utils.framework.action import RoleAction
from ..plugin_utils.framework.runner import Result
from ..plugin_utils.framework.task import Task


class ActionModule(RoleAction):
    argument_spec: ClassVar[dict[str, Any]] = {"settle": {"type": "bool", "default": False}}

    def work(self, task: Task, params: dict[str, Any]) -> Result:
        (device_plugin.settle_pod if params["settle"] else device_plugin.start_pod)(task)
        if task.report.changed:
            # The later roles' trials no longer hold.
            task.state.tried_with = None
        return {}
