"""The task of the role preflight."""

from __future__ import annotations

from typing import Any

from ..plugin_utils.framework.action import RoleAction
from ..plugin_utils.framework.runner import Result
from ..plugin_utils.framework.task import Task
from ..plugin_utils.lifecycle import preflight, roles


class ActionModule(RoleAction):
    def work(self, task: Task, params: dict[str, Any]) -> Result:
        preflight.check(task)
        found = {"gpu_node": task.facts.gpu_node, "converged": roles.pass_over_if_converged(task)}
        return {"ansible_facts": {"gpunode": found}}
