"""Composes the device plugin's config on the controller, where the user's file is."""

from __future__ import annotations

from pathlib import Path
from typing import Any, ClassVar

from ansible.errors import AnsibleFileNotFound

from ..module_utils.core.config import document
from ..module_utils.core.errors import GpunodeError
from ..module_utils.entry import Result
from ..module_utils.node import delivery
from ..plugin_utils import plugin_config, variables
from ..plugin_utils.action import ControllerAction


class ActionModule(ControllerAction):
    _requires_connection = False
    argument_spec: ClassVar[dict[str, Any]] = {"passes_cdi_devices": {"type": "bool", "required": True}}

    def work(self, params: dict[str, Any]) -> Result:
        options = variables.declared()
        values = variables.check_values(self.values_of(options), options)
        path = values["device_plugin_config_file"]
        file = self._read(path) if path else None
        composed = plugin_config.compose(values, file, params["passes_cdi_devices"])
        strategies = delivery.strategies_of(composed.config)
        return {
            "text": composed.text,
            "origin": composed.origin,
            "strategies": strategies,
            "uses_cdi": delivery.uses_cdi(strategies),
            "environment": plugin_config.environment(values),
        }

    def _read(self, name: str) -> plugin_config.Source:
        # The collection's own playbooks lie where no user keeps files, so the inventory comes first.
        path = Path(self.task_vars.get("inventory_dir") or "", Path(name).expanduser())
        if not path.exists():
            try:
                path = Path(self._find_needle("files", name))
            except AnsibleFileNotFound as error:
                raise GpunodeError(
                    f"device_plugin_config_file names {name}, which the controller does not have. Give an "
                    "absolute path, or one from the folder of the inventory or the playbook."
                ) from error
        return plugin_config.Source(str(path), document.read(path))
