"""Runs the module, and names the OS where the module cannot even start."""

from __future__ import annotations

from typing import Any, ClassVar

from ansible.plugins.action import ActionBase

from ..module_utils.checks.facts import OPTIONS
from ..module_utils.checks.preflight import os_problem
from ..module_utils.entry import Result
from ..module_utils.node.system import parse_os_release
from ..plugin_utils.action import packing_quickly


class ActionModule(ActionBase):
    argument_spec: ClassVar[dict[str, Any]] = OPTIONS
    _supports_check_mode = True

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> Result:
        super().run(tmp, task_vars)
        try:
            with packing_quickly():
                result: Result = self._execute_module("gpunode.k8s.node_facts", task_vars=task_vars)
        finally:
            self._remove_tmp_path(self._connection._shell.tmpdir)
        if result.get("failed"):
            release = self._low_level_execute_command("cat /etc/os-release", sudoable=False)
            if release["rc"] == 0 and (problem := os_problem(*parse_os_release(release["stdout"]))):
                return {"changed": False, "failed": True, "msg": problem}
        return result
