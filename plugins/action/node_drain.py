"""Drains a host's node, or gives it back to the scheduler."""

from __future__ import annotations

from typing import Any, ClassVar

from ..module_utils.core.errors import GpunodeError
from ..module_utils.core.words import some
from ..module_utils.entry import Result, diff_entry
from ..plugin_utils import variables
from ..plugin_utils.action import ControllerAction
from ..plugin_utils.cluster import access, drain, host, pods


class ActionModule(ControllerAction):
    argument_spec: ClassVar[dict[str, Any]] = {
        "state": {"type": "str", "required": True, "choices": ["drained", "released"]},
        "reboots": {"type": "bool", "default": False},
        "only_pods": {"type": "bool", "default": False},
    }

    def work(self, params: dict[str, Any]) -> Result:
        if not access.joined(self):
            return {"pods": []}
        (cluster, node), dry_run = host.locate(self), self._task.check_mode
        if params["state"] == "released":
            changed = drain.set_cordon(cluster, node.name, False, dry_run=dry_run)
            return {
                "changed": changed,
                "pods": [],
                "diff": [diff_entry(node.name, "cordoned\n", "")] * changed,
            }
        values = variables.of(self)
        socket = (access.facts_of(self).get("runtime") or {}).get("socket")
        users = self.on_node("node_gpu_users", runtime_socket=socket)
        if params["only_pods"] and users["outsiders"]:
            raise GpunodeError(
                f"No drain frees the GPUs of {node.name} from {some(users['outsiders'])}, outside any pod. "
                "End that first."
            )
        everything = params["reboots"] or values["gpunode_drain_pods"] == "all"
        job = drain.Drain(cluster, node.name, users["pods"], everything, values["gpunode_drain_bare_pods"])
        names = list(map(pods.name_of, job.due()))
        changed = drain.set_cordon(cluster, node.name, True, dry_run=dry_run)
        if not dry_run:
            try:
                job.evict(values["gpunode_drain_timeout"])
            except GpunodeError:
                if changed:
                    drain.set_cordon(cluster, node.name, False, dry_run=False)
                raise
        diff = diff_entry(node.name, "".join(f"pod {it}\n" for it in names), "cordoned\n" * changed)
        return {"changed": changed or bool(names), "cordoned": changed, "pods": names, "diff": [diff]}
