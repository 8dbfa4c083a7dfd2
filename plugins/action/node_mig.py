"""Takes the MIG layout and the plugin's config from a host's variables, and has the node keep the layout."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any, ClassVar

from ..module_utils.base.entry import Result
from ..module_utils.base.errors import GpunodeError
from ..module_utils.mig.strategy import NEEDS_STRATEGY
from ..module_utils.mig.traces import NOTHING_DECLARED
from ..plugin_utils.framework.action import ControllerAction
from ..plugin_utils.lifecycle import mig_change
from ..plugin_utils.settings import config_source, mig_layout, plugin_config, user_files, variables


class ActionModule(ControllerAction):
    argument_spec: ClassVar[dict[str, Any]] = {
        "unit": {"type": "str"},
        "plugin_follows": {"type": "bool", "default": False},
        "traces": {"type": "bool", "default": True},
    }

    def work(self, params: dict[str, Any]) -> Result:
        values = variables.of(self)
        arguments = mig_layout.arguments(values, partial(user_files.read, self), mig_layout.VARIABLES)
        if not (params["unit"] or self.check_mode):
            raise GpunodeError("Without a unit, node_mig only tries a layout. Set `check_mode: true`.")
        if not (arguments["rules"] or params["traces"]):
            return dict(NOTHING_DECLARED)
        if arguments["rules"] and params["plugin_follows"]:
            arguments["plugin"] = self._plugin(values, arguments["rules"])
        runtime, arguments["drained"] = values["gpunode_runtime"], self.as_if_drained
        result = mig_change.make(self, keep=True, unit=params["unit"], runtime=runtime, **arguments)
        return result if params["unit"] else {**result, "warnings": []}  # The run after a trial gives them.

    def _plugin(self, values: Mapping[str, Any], rules: list[dict[str, Any]]) -> dict[str, Any]:
        file = config_source.read(self, values)
        config = plugin_config.compose(values, file, passes_cdi_devices=True).config
        # This much is known before the node has a driver.
        last = rules[-1]
        certain = last["wish"]["enabled"] and last["gpus"] != [] and not (last["models"] or config.excluded)
        if certain and config.mig_strategy == "none":
            raise GpunodeError(f"The MIG layout turns MIG on, but {NEEDS_STRATEGY}")
        return {
            "strategy": config.mig_strategy,
            "excluded": list(config.excluded),
            "patterns": [[it.pattern, it.name] for it in config.mig_patterns],
        }
