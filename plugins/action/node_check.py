"""Runs node_check, which needs the controller's PyYAML on a k3s or RKE2 node that has none."""

from __future__ import annotations

from typing import Any, ClassVar

from ..module_utils.base.entry import Result
from ..module_utils.lifecycle.facts import OPTIONS
from ..plugin_utils.framework.action import ControllerAction


class ActionModule(ControllerAction):
    argument_spec: ClassVar[dict[str, Any]] = {
        **OPTIONS,
        "nri": {"type": "bool", "default": False},
        "audit": {"type": "bool", "default": False},
        "timeout": {"type": "int", "default": 0},
    }

    def work(self, params: dict[str, Any]) -> Result:
        return self.on_node("node_check", **params)
