"""The task of each role in the table of components."""

from __future__ import annotations

from typing import Any, ClassVar

from ..module_utils.base.components import BY_ROLE
from ..plugin_utils.framework.action import RoleAction
from ..plugin_utils.framework.runner import Result
from ..plugin_utils.framework.task import Task
from ..plugin_utils.lifecycle import roles


class ActionModule(RoleAction):
    argument_spec: ClassVar[dict[str, Any]] = {
        "role": {"type": "str", "required": True, "choices": list(BY_ROLE)},
        # The role's own variables, without its name in front.
        "settings": {"type": "dict", "default": {}},
    }

    def work(self, task: Task, params: dict[str, Any]) -> Result:
        task.inputs = {f"{params['role']}_{name}": value for name, value in params["settings"].items()}
        roles.apply(task, params["role"])
        return {}
