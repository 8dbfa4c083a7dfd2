"""Has the node drop its CDI specs, once the cluster says that the pods which were given them have ended."""

from __future__ import annotations

from typing import Any, ClassVar

from ..module_utils.base.entry import Result
from ..module_utils.base.errors import GpunodeError
from ..module_utils.base.words import some
from ..plugin_utils.framework.action import ControllerAction
from ..plugin_utils.kube import access, host

_PATIENCE_SECONDS = 3
# The kubelet knows a static pod by this hash, and not by the UID of its mirror.
_STATIC_UID = "kubernetes.io/config.mirror"


class ActionModule(ControllerAction):
    argument_spec: ClassVar[dict[str, Any]] = {}

    def work(self, params: dict[str, Any]) -> Result:
        result = self.on_node("node_cdi_retire")
        if allocated := result.get("allocated"):
            try:
                pods = self._unfinished_pods()
            except GpunodeError as error:
                return _kept(
                    f"It is unknown whether the pods that were given CDI devices have ended. {error}"
                )
            if holders := sorted(pods[uid] for uid in allocated if uid in pods):
                reason = f"These pods need them to restart a container: {some(holders)}."
                return {**_kept(f"{reason} Play again when they have ended."), "holders": holders}
            result = self.on_node("node_cdi_retire", ended=allocated)
        if not result["retired"]:
            return _kept(
                result.get("objection") or "A pod has just been given a CDI device. Play again later."
            )
        return {"changed": result["changed"], "diff": result.get("diff", []), "retired": True, "holders": []}

    def _unfinished_pods(self) -> dict[str, str]:
        """Names by UID."""
        if not access.joined(self):
            return {}
        values = self.values_of(["gpunode_kubeconfig", "gpunode_kube_context", "gpunode_node_name"])
        cluster = access.connect(self, values.get("gpunode_kubeconfig"), values.get("gpunode_kube_context"))
        node = host.find_node(self, cluster, values.get("gpunode_node_name"), _PATIENCE_SECONDS)
        return {
            (pod.get("annotations") or {}).get(_STATIC_UID, pod["uid"]): f"{pod['namespace']}/{pod['name']}"
            for pod in (item["metadata"] for item in cluster.pods(node.name))
        }


def _kept(reason: str) -> Result:
    return {
        "retired": False,
        "holders": [],
        "warnings": [f"CDI is off, but its specs stay for now. {reason}"],
    }
