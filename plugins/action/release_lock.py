"""The last task of a playbook that may change a node."""

from __future__ import annotations

from typing import Any

from ..plugin_utils.framework.action import RoleAction
from ..plugin_utils.framework.runner import Result
from ..plugin_utils.framework.task import Task


class ActionModule(RoleAction):
    def work(self, task: Task, params: dict[str, Any]) -> Result:
        task.node.release_lock()
        return {}
