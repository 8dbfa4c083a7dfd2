"""Releases the node's lock, and says what has changed unless the table has. It ends a playbook."""

from __future__ import annotations

from typing import Any

from ..plugin_utils.framework import output
from ..plugin_utils.framework.action import RoleAction
from ..plugin_utils.framework.runner import Result
from ..plugin_utils.framework.task import Task


class ActionModule(RoleAction):
    def work(self, task: Task, params: dict[str, Any]) -> Result:
        task.node.release_lock()
        if changes := output.changes(task.host, task.check_mode, task.state.summary):
            output.show(changes)
        return {}
