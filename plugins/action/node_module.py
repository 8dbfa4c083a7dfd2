"""Runs a module that has no action of its own, under the node's lock. meta/runtime.yml names them."""

from __future__ import annotations

from typing import Any

from ansible.plugins.action import ActionBase

from ..module_utils.base.entry import Result
from ..plugin_utils.framework.action import execute


class ActionModule(ActionBase):
    _supports_check_mode = True

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> Result:
        super().run(tmp, task_vars)
        try:
            return execute(self, self._task.resolved_action, task_vars)
        finally:
            self._remove_tmp_path(self._connection._shell.tmpdir)
