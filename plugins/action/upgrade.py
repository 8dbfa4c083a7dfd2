"""The tasks of the role upgrade, and of its playbook."""

from __future__ import annotations

from typing import Any, ClassVar

from ..plugin_utils.framework.action import RoleAction
from ..plugin_utils.framework.runner import Result
from ..plugin_utils.framework.task import Task
from ..plugin_utils.lifecycle import upgrade

_WITHOUT_RESULT = {"check_batch": upgrade.check_batch, "apply": upgrade.apply, "settle": upgrade.settle}


class ActionModule(RoleAction):
    argument_spec: ClassVar[dict[str, Any]] = {
        "step": {"type": "str", "required": True, "choices": ["plan", "line_up", *_WITHOUT_RESULT]}
    }

    def work(self, task: Task, params: dict[str, Any]) -> Result:
        if params["step"] == "plan":
            return {"due": upgrade.make_plan(task)}
        if params["step"] == "line_up":
            hosts, batches = upgrade.line_up(task)
            return {"hosts": hosts, "batches": batches}
        _WITHOUT_RESULT[params["step"]](task)
        return {}
