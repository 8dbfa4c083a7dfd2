"""The task of the role verify that checks a host."""

from __future__ import annotations

from typing import Any, ClassVar

from ..plugin_utils.framework.action import RoleAction
from ..plugin_utils.framework.runner import Result
from ..plugin_utils.framework.task import Task
from ..plugin_utils.lifecycle import verify


class ActionModule(RoleAction):
    argument_spec: ClassVar[dict[str, Any]] = {"settings": {"type": "dict", "default": {}}}

    def work(self, task: Task, params: dict[str, Any]) -> Result:
        task.inputs = {f"verify_{name}": value for name, value in params["settings"].items()}
        verify.require(task)
        return {"ansible_facts": {"gpunode": {"gpu_node": task.facts.gpu_node}}}
