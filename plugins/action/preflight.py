"""The task of the role preflight."""

from __future__ import annotations

from typing import Any

from ..plugin_utils.framework.action import RoleAction
from ..plugin_utils.framework.runner import Result
from ..plugin_utils.framework.task import Task
from ..plugin_utils.lifecycle import preflight


class ActionModule(RoleAction):
    def work(self, task: Task, params: dict[str, Any]) -> Result:
        preflight.check(task)
        return {"ansible_facts": {"gpunode": {"gpu_node": task.facts.gpu_node}}}
