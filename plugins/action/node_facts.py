"""Runs the module, and names a Python that is too old where the module cannot even start."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

from ansible.module_utils.parsing.convert_bool import boolean
from ansible.plugins.action import ActionBase

from ..module_utils.base import versions
from ..module_utils.base.entry import Result
from ..module_utils.lifecycle.facts import OPTIONS
from ..plugin_utils.framework.action import execute

_OLDEST_PYTHON = "3.9"
_DISCOVERED = "discovered_interpreter_python"
_NOT_FOUND = 127


class ActionModule(ActionBase):
    argument_spec: ClassVar[dict[str, Any]] = {**OPTIONS, "lock": {"type": "bool", "default": False}}
    _supports_check_mode = True

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> Result:
        super().run(tmp, task_vars)
        arguments = dict(self._task.args)
        locked = boolean(arguments.pop("lock", False))
        try:
            result = execute(self, "gpunode.k8s.node_facts", task_vars, arguments, locked=locked)
        finally:
            self._remove_tmp_path(self._connection._shell.tmpdir)
        if result.get("failed") and (problem := self._python_problem(result, task_vars or {})):
            return {"changed": False, "failed": True, "msg": problem}
        return result

    def _python_problem(self, result: Result, task_vars: Mapping[str, Any]) -> str | None:
        python = self._templar.template(task_vars.get("ansible_python_interpreter")) or "auto"
        if python.startswith("auto"):
            facts = {**task_vars.get("ansible_facts", {}), **result.get("ansible_facts", {})}
            python = facts.get(_DISCOVERED, "/usr/bin/python3")
        # As in Ansible, the interpreter is a command line, such as `/usr/bin/env python3`.
        answer = self._low_level_execute_command(f"{python} -V 2>&1", sudoable=False)
        version = versions.find(answer["stdout"]) if answer["rc"] == 0 else None
        if version and versions.key(version) < versions.key(_OLDEST_PYTHON):
            found = f"is Python {version}"
        elif answer["rc"] == _NOT_FOUND:
            found = "does not exist"
        else:
            return None
        return (
            f"{python} {found}, and the node needs Python {_OLDEST_PYTHON} or later. Install one beside the "
            "system's own, such as the package python3.11 on EL 8 or python311 on SLES 15. Ansible finds it, "
            "unless ansible_python_interpreter names another."
        )
