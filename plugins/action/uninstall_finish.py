"""The task of the role uninstall that waits for the kubelet, and removes the node's record."""

from __future__ import annotations

from typing import Any, ClassVar

from ..plugin_utils.framework.action import RoleAction
from ..plugin_utils.framework.runner import Result
from ..plugin_utils.framework.task import Task
from ..plugin_utils.lifecycle import uninstall


class ActionModule(RoleAction):
    argument_spec: ClassVar[dict[str, Any]] = {"settings": {"type": "dict", "default": {}}}

    def work(self, task: Task, params: dict[str, Any]) -> Result:
        task.inputs = {f"uninstall_{name}": value for name, value in params["settings"].items()}
        uninstall.finish(task)
        return {}
