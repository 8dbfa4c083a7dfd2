"""Prints what has changed and the table of all hosts, and writes the reports. It is for `run_once`."""

from __future__ import annotations

from typing import Any

from ..plugin_utils.framework.action import RoleAction
from ..plugin_utils.framework.runner import Result
from ..plugin_utils.framework.task import Task
from ..plugin_utils.lifecycle.verify import reports


class ActionModule(RoleAction):
    _requires_connection = False

    def work(self, task: Task, params: dict[str, Any]) -> Result:
        reports.show(task)
        return {}
