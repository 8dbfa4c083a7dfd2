"""Composes the device plugin's config on the controller, where the user's file is."""

from __future__ import annotations

from typing import Any, ClassVar

from ..module_utils.base.entry import Result
from ..module_utils.device_plugin import delivery
from ..plugin_utils.framework.action import ControllerAction
from ..plugin_utils.kube.access import facts_of
from ..plugin_utils.settings import config_source, plugin_config, sandbox, variables


class ActionModule(ControllerAction):
    _requires_connection = False
    argument_spec: ClassVar[dict[str, Any]] = {"passes_cdi_devices": {"type": "bool", "required": True}}

    def work(self, params: dict[str, Any]) -> Result:
        values = variables.of(self)
        facts = facts_of(self)
        if facts.get("runtime") and facts.get("kubelet"):
            # Preflight runs this too, and so refuses a node for which no unit could be written.
            if values["device_plugin_mode"] != "daemonset":
                sandbox.unit_sandbox(facts)
            if values["gpunode_nri_enabled"]:
                sandbox.unit_sandbox(facts, nri=True)
        file = config_source.read(self, values)
        composed = plugin_config.compose(values, file, params["passes_cdi_devices"])
        strategies = delivery.strategies_of(composed.config)
        return {
            "text": composed.text,
            "origin": composed.origin,
            "strategies": strategies,
            "uses_cdi": delivery.uses_cdi(strategies),
            "environment": plugin_config.environment(values),
        }
