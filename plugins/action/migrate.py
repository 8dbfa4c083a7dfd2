"""The tasks of the role migrate."""

from __future__ import annotations

from typing import Any, ClassVar

from ..plugin_utils.framework.action import RoleAction
from ..plugin_utils.framework.runner import Result
from ..plugin_utils.framework.task import Task
from ..plugin_utils.lifecycle import migrate

_PHASES = {"prepare": migrate.prepare, "switch": migrate.switch}


class ActionModule(RoleAction):
    argument_spec: ClassVar[dict[str, Any]] = {"phase": {"required": True, "choices": list(_PHASES)}}

    def work(self, task: Task, params: dict[str, Any]) -> Result:
        _PHASES[params["phase"]](task)
        return {}
