"""Checks a host's variables on the controller."""

from __future__ import annotations

import gc
from typing import Any, ClassVar

from ..module_utils.base.entry import Result
from ..plugin_utils.framework.action import ControllerAction
from ..plugin_utils.kube import access
from ..plugin_utils.settings import driver_aliases, variables

# Ansible imports this file in its main process, and then forks a worker for each task and host. Their garbage
# collections would otherwise scan, and so copy, all that is loaded by now.
gc.freeze()


class ActionModule(ControllerAction):
    _requires_connection = False
    argument_spec: ClassVar[dict[str, Any]] = {}

    def work(self, params: dict[str, Any]) -> Result:
        warnings = variables.check_names(self.task_vars, [*variables.declared(), *driver_aliases.NAMES])
        values = variables.of(self)
        access.check_variables(values, self.task_vars["groups"]["all"])
        return {"warnings": warnings}
