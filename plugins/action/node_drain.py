"""Drains a host's node, or gives it back to the scheduler."""

from __future__ import annotations

from typing import Any, ClassVar

from ..module_utils.base.entry import Result
from ..module_utils.base.errors import GpunodeError
from ..module_utils.base.report import diff_entry
from ..module_utils.base.words import some
from ..plugin_utils.framework.action import ControllerAction
from ..plugin_utils.kube import access, admission, drain, host
from ..plugin_utils.kube.client.api import Cluster
from ..plugin_utils.kube.cordon import set_cordon
from ..plugin_utils.kube.waiting import until
from ..plugin_utils.settings import variables

_TEARDOWN_SECONDS = 120


class ActionModule(ControllerAction):
    argument_spec: ClassVar[dict[str, Any]] = {
        "state": {"type": "str", "required": True, "choices": ["drained", "released"]},
        "reboots": {"type": "bool", "default": False},
        "only_pods": {"type": "bool", "default": False},
        "gpus": {"type": "list", "elements": "str"},
        "keep_cordon": {"type": "bool", "default": False},
    }

    def work(self, params: dict[str, Any]) -> Result:
        if not access.joined(self):
            return {"pods": []}
        (cluster, node), dry_run = host.locate(self), self.check_mode
        if params["state"] == "released":
            undone = drain.release(cluster, node.name, dry_run=dry_run, keep_cordon=params["keep_cordon"])
            diff = [diff_entry(node.name, f"{it}\n", "") for it in undone]
            return {"changed": bool(undone), "pods": [], "diff": diff}
        values = variables.of(self)
        rules = drain.Rules.of(values)
        scope: drain.Scope = "all" if params["reboots"] else values["gpunode_drain_pods"]
        if params["gpus"] is not None and scope != "all":
            done = self._drain_gpus(cluster, node.name, rules, params)
        else:
            holders = self._holders(node.name, params["only_pods"])
            done = self._run(drain.Drain(cluster, node.name, holders, rules, scope))
        before = "".join(f"pod {it}\n" for it in done.pods)
        return {
            "changed": done.cordoned or bool(done.pods),
            "cordoned": done.cordoned,
            "pods": done.pods,
            "diff": [diff_entry(node.name, before, "cordoned\n" if done.cordoned else "")],
        }

    def _run(self, job: drain.Drain) -> drain.Outcome:
        done = job.run(dry_run=self.check_mode, heartbeat=self.renew_lock)
        if done.pods and not self.check_mode:
            # The cluster calls a pod finished a moment before its kubelet has let go of its devices.
            until(lambda: set(done.pods).isdisjoint(self._users()["pods"]), _TEARDOWN_SECONDS)
        return done

    def _drain_gpus(
        self, cluster: Cluster, node: str, rules: drain.Rules, params: dict[str, Any]
    ) -> drain.Outcome:
        """The cordon comes first, since it is not known which GPU an arriving pod gets."""
        stop_units = self.values_of(["mig_stop_units"]).get("mig_stop_units") or []
        cordoned = set_cordon(cluster, node, True, dry_run=self.check_mode)
        try:
            if not self.check_mode:
                admission.await_arrivals(cluster, node)
            holders = self._holders(node, params["only_pods"], gpus=params["gpus"], stop_units=stop_units)
            done = self._run(drain.Drain(cluster, node, holders, rules, "holders"))
        except GpunodeError:
            if cordoned:
                set_cordon(cluster, node, False, dry_run=self.check_mode)
            raise
        return drain.Outcome(done.pods, cordoned)

    def _users(self, **which: Any) -> Result:
        socket = (access.facts_of(self).get("runtime") or {}).get("socket")
        return self.on_node("node_gpu_users", runtime_socket=socket, **which)

    def _holders(self, node: str, only_pods: bool, **which: Any) -> list[str]:
        users = self._users(**which)
        if only_pods and users["outsiders"]:
            raise GpunodeError(
                f"No drain frees the GPUs of {node} from {some(users['outsiders'])}, outside any pod. "
                "End that first."
            )
        return list(users["pods"])
