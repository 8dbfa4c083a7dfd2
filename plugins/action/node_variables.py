"""Checks a host's variables on the controller."""

from __future__ import annotations

import gc
from typing import Any, ClassVar

from ..module_utils.entry import Result
from ..plugin_utils import variables
from ..plugin_utils.action import ControllerAction
from ..plugin_utils.cluster import access
from ..plugin_utils.driver import aliases

# Ansible imports this file in its main process, and then forks a worker for each task and host. Their garbage
# collections would otherwise scan, and so copy, all that is loaded by now.
gc.freeze()


class ActionModule(ControllerAction):
    _requires_connection = False
    argument_spec: ClassVar[dict[str, Any]] = {}

    def work(self, params: dict[str, Any]) -> Result:
        warnings = variables.check_names(self.task_vars, [*variables.declared(), *aliases.NAMES])
        values = variables.of(self)
        access.check_variables(values, self.task_vars["groups"]["all"])
        return {"warnings": warnings}
