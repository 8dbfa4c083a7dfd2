"""Reads a MIG layout on the controller, where the user's file is, and has the node make it true."""

from __future__ import annotations

from functools import partial
from typing import Any, ClassVar

from ..module_utils.base.entry import Result
from ..module_utils.base.errors import GpunodeError
from ..plugin_utils.framework.action import ControllerAction
from ..plugin_utils.lifecycle import mig_change
from ..plugin_utils.settings import mig_layout, user_files


class ActionModule(ControllerAction):
    argument_spec: ClassVar[dict[str, Any]] = {
        "layout": {"type": "raw"},
        "config": {"type": "raw"},
        "config_file": {"type": "str"},
        "selected_config": {"type": "str"},
        "stop_units": {"type": "list", "elements": "str", "default": []},
    }

    def work(self, params: dict[str, Any]) -> Result:
        arguments = mig_layout.arguments(params, partial(user_files.read, self), mig_layout.Names())
        if not arguments["rules"]:
            raise GpunodeError("No MIG layout is given. Set layout, config, config_file or selected_config.")
        return mig_change.make(self, **arguments)
