"""Reads a MIG layout on the controller, where the user's file is, and has the node make it true."""

from __future__ import annotations

from dataclasses import asdict
from functools import partial
from typing import Any, ClassVar

from ..module_utils.base.errors import GpunodeError
from ..module_utils.mig.install import MigRequest
from ..plugin_utils.components import mig
from ..plugin_utils.framework.action import Action
from ..plugin_utils.framework.runner import Result
from ..plugin_utils.framework.task import Task
from ..plugin_utils.settings import mig_layout, user_files


class ActionModule(Action):
    argument_spec: ClassVar[dict[str, Any]] = {
        "layout": {"type": "raw"},
        "config": {"type": "raw"},
        "config_file": {"type": "str"},
        "selected_config": {"type": "str"},
        "stop_units": {"type": "list", "elements": "str", "default": []},
    }

    def work(self, task: Task, params: dict[str, Any]) -> Result:
        rules = mig_layout.declared(params, partial(user_files.read, task), mig_layout.OPTIONS)
        if not rules:
            raise GpunodeError("No MIG layout is given. Set layout, config, config_file or selected_config.")
        result = mig.apply_once(task, MigRequest(rules, mig_layout.stop_units(params, mig_layout.OPTIONS)))
        return {
            "gpus": [asdict(gpu) for gpu in result.gpus],
            "restarted": list(result.restarted),
            "reboot_required": result.reboot_reason is not None,
            "reboot_reason": result.reboot_reason,
        }
