"""Loads and tests the cluster's credentials before any role needs them."""

from __future__ import annotations

from typing import Any, ClassVar

from ..module_utils.base.entry import Result
from ..plugin_utils.framework.action import ControllerAction
from ..plugin_utils.kube import access, host, probe
from ..plugin_utils.kube.client.api import UnavailableError


class ActionModule(ControllerAction):
    argument_spec: ClassVar[dict[str, Any]] = {
        "kubeconfig": {"type": "raw"},
        "context": {"type": "str"},
        "probe": {"type": "bool", "default": False},
    }

    def work(self, params: dict[str, Any]) -> Result:
        cluster = access.connect(self, params["kubeconfig"], params["context"])
        result: Result = {"server": cluster.server}
        if params["probe"]:
            known_as = host.describe(access.facts_of(self), self.task_vars, self._templar.template)
            name = self.values_of(["gpunode_node_name"]).get("gpunode_node_name") or known_as.names[0]
            try:
                probe.check(cluster, self._task._uuid, str(name))
            except UnavailableError as error:
                if not access.is_server(self):
                    raise
                result["warnings"] = [f"{error} The play goes on, as it may bring this server back."]
        return result
