"""Loads the cluster's credentials before any role needs them."""

from __future__ import annotations

from typing import Any, ClassVar

from ..module_utils.entry import Result
from ..plugin_utils.action import ControllerAction
from ..plugin_utils.cluster import access


class ActionModule(ControllerAction):
    argument_spec: ClassVar[dict[str, Any]] = {"kubeconfig": {"type": "raw"}, "context": {"type": "str"}}

    def work(self, params: dict[str, Any]) -> Result:
        return {"server": access.connect(self, params["kubeconfig"], params["context"]).server}
