"""Runs nvml_info on the node and applies its query here, so that nodes need no jmespath."""

from __future__ import annotations

from typing import Any, ClassVar

from ..module_utils.base.entry import Result
from ..module_utils.gpu.inventory import UnreadableGpu
from ..plugin_utils.framework.action import ControllerAction
from ..plugin_utils.settings.query import compile_query

_FACTS = ("driver_version", "cuda_version", "gpus", "unreadable")


class ActionModule(ControllerAction):
    argument_spec: ClassVar[dict[str, Any]] = {"query": {"type": "str"}}

    def work(self, params: dict[str, Any]) -> Result:
        query = None if params["query"] is None else compile_query(params["query"])
        result = self.on_node("nvml_info")
        result["warnings"] = [str(UnreadableGpu(**gpu)) for gpu in result["unreadable"]]
        if query:
            result["result"] = query({key: result[key] for key in _FACTS})
        return result
