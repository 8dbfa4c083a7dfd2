"""Reads the label that keeps the device plugin off a node. The plugin has no credentials to do so."""

from __future__ import annotations

from typing import Any, ClassVar

from ..module_utils.base.entry import Result
from ..module_utils.base.errors import GpunodeError
from ..module_utils.kubelet.plugin_pod import KEY_LABEL
from ..plugin_utils.framework.action import ControllerAction
from ..plugin_utils.kube import access, drain, host, rounds
from ..plugin_utils.kube.client.api import Cluster
from ..plugin_utils.kube.daemonset.objects import DEPLOY_LABEL
from ..plugin_utils.kube.runtime_class import CLASSES, HANDLER

# Enough for a passing error, and little for those who run the role without a cluster.
_PATIENCE_SECONDS = 3


class ActionModule(ControllerAction):
    argument_spec: ClassVar[dict[str, Any]] = {
        "node": {"type": "str"},
        "kubeconfig": {"type": "raw"},
        "context": {"type": "str"},
    }

    def work(self, params: dict[str, Any]) -> Result:
        if not access.joined(self):
            # Nothing else could start the plugin when the node joins.
            return {"deploy": True, "node": None, "reason": None}
        shared = rounds.join(self)
        try:
            cluster = access.connect(self, params["kubeconfig"], params["context"])
            node = host.find_node(self, cluster, params["node"], _PATIENCE_SECONDS, shared)
        except GpunodeError as error:
            return {
                "deploy": None,
                "node": None,
                "reason": f"it was off, and the label {DEPLOY_LABEL} cannot be read.",
                "warnings": [
                    f"Cannot read the label {DEPLOY_LABEL}, so the plugin is not turned on or off. {error}"
                ],
            }
        found = {
            "node": node.name,
            "runtime_class": _has_runtime_class(cluster, shared),
            "left_drained": drain.leftovers(cluster, node),
            "in_pod": KEY_LABEL in node.labels,
        }
        if node.labels.get(DEPLOY_LABEL, "").lower() == "false":
            reason = (
                f"the node has the label {DEPLOY_LABEL}=false. "
                "Remove it and play again to turn the plugin on."
            )
            return {**found, "deploy": False, "reason": reason}
        return {**found, "deploy": True, "reason": None}


def _has_runtime_class(cluster: Cluster, shared: rounds.Round | None) -> bool | None:
    try:
        return rounds.get(shared, cluster, CLASSES, HANDLER) is not None
    except GpunodeError:
        return None
