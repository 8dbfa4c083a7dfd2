"""Takes a node from NVIDIA's device plugin DaemonSet, or gives it back."""

from __future__ import annotations

from typing import Any, ClassVar

from ..module_utils.base.entry import Result
from ..module_utils.base.errors import GpunodeError
from ..plugin_utils.framework.action import ControllerAction
from ..plugin_utils.kube import admission, cordon, host, pods, predecessor
from ..plugin_utils.kube.client.api import Cluster, Node
from ..plugin_utils.kube.migrated_nodes import LABEL
from ..plugin_utils.kube.waiting import until

_SECONDS = 120


class ActionModule(ControllerAction):
    argument_spec: ClassVar[dict[str, Any]] = {
        "state": {
            "type": "str",
            "required": True,
            "choices": ["compared", "cordoned", "taken", "returned", "uncordoned"],
        },
        "config": {"type": "str"},
    }

    def work(self, params: dict[str, Any]) -> Result:
        (cluster, node), dry_run = host.locate(self), self._task.check_mode
        if params["state"] in ("cordoned", "uncordoned"):
            return {"changed": not dry_run and self._set_cordon(cluster, node, params["state"] == "cordoned")}
        pod, labelled = predecessor.pod_on(cluster, node.name), LABEL in node.labels
        if params["state"] == "returned":
            changed = predecessor.give_back(cluster, node, dry_run=dry_run)
            back = dry_run or until(lambda: predecessor.serves(cluster, node.name), _SECONDS)
            return {"changed": changed, "theirs": back}
        if pod is None:
            repairs = labelled and params["state"] == "taken"
            changed = repairs and predecessor.take(cluster, node, None, self._task._uuid, dry_run=dry_run)
            return {"changed": changed, "theirs": False, "taken": labelled}
        if params["state"] == "compared":
            if self.values_of(["device_plugin_mode"]).get("device_plugin_mode") == "daemonset":
                raise GpunodeError(
                    "Migrate under systemd. Set device_plugin_mode: daemonset once NVIDIA's is deleted."
                )
            predecessor.daemon_set_of(cluster, pod).leave_out(dry_run=True)
            if not params["config"]:
                return {"theirs": True, "warnings": ["Only a real run can compare the devices on this node."]}
            if not labelled:
                devices = self.on_node("node_devices", config=params["config"])
                predecessor.require_same(devices["offered"], devices["predicted"])
            return {"theirs": True}
        predecessor.take(cluster, node, pod, self._task._uuid, dry_run=dry_run)
        if not dry_run and not until(lambda: not predecessor.pod_on(cluster, node.name), _SECONDS):
            raise GpunodeError(
                f"The pod {pods.name_of(pod)} stays. See whether a GitOps tool restores its DaemonSet."
            )
        return {"changed": True, "theirs": True}

    def _set_cordon(self, cluster: Cluster, node: Node, cordoned: bool) -> bool:
        """The kubelet fails a GPU pod for good that arrives between the two plugins."""
        if cordoned:
            changed = cordon.set_cordon(cluster, node.name, True, dry_run=False)
            admission.await_arrivals(cluster, node.name)
            return changed
        # An unfinished upgrade keeps its cordon.
        if cordon.ANNOTATION not in node.annotations or self.on_node("node_mig_cordon")["upgrading"]:
            return False
        admission.await_status(cluster, node.name, lambda: self.on_node("node_mig_cordon")["healthy"])
        return cordon.set_cordon(cluster, node.name, False, dry_run=False)
