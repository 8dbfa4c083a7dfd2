"""The steps of an uninstall that no role has a module for."""

from __future__ import annotations

from typing import Any, ClassVar

from ..module_utils.base.entry import Result
from ..module_utils.base.errors import GpunodeError
from ..module_utils.base.packing import pack, unpack
from ..module_utils.base.report import diff_entry
from ..module_utils.base.words import some
from ..module_utils.toolkit.settings import Record
from ..plugin_utils.artifacts.image.build import REPOSITORY
from ..plugin_utils.framework.action import ControllerAction, require
from ..plugin_utils.kube import access, host, lookup, pods, predecessor, traces
from ..plugin_utils.kube.client.api import Cluster, Node
from ..plugin_utils.kube.migrated_nodes import LABEL as MIGRATED
from ..plugin_utils.kube.waiting import until
from ..plugin_utils.settings import variables


class ActionModule(ControllerAction):
    argument_spec: ClassVar[dict[str, Any]] = {
        "step": {
            "type": "str",
            "required": True,
            "choices": ["look", "idle", "plugin", "roles", "labels", "capacity", "forget"],
        },
        "in_cluster": {"type": "bool", "default": False},
    }

    def work(self, params: dict[str, Any]) -> Result:
        self._values = variables.of(self)
        step, dry_run = params["step"], self._task.check_mode
        if step == "look":
            return self._look()
        if step == "roles":
            return self._on_node(step, toolkit_config=self._toolkit_config())
        if step == "capacity":
            return self._capacity(*host.locate(self))
        if step == "labels":
            cluster, node = host.locate(self)
            diff = traces.unlabel(cluster, node.name, dry_run=dry_run)
            if MIGRATED in node.labels:
                predecessor.give_back(cluster, node, dry_run=dry_run)
                diff.append(diff_entry(f"Node {node.name}", f"{MIGRATED}\n", ""))
            return {"changed": bool(diff), "diff": diff}
        done = self._on_node(step)
        if step == "idle" and params["in_cluster"]:
            _require_no_gpu_pods(*host.locate(self))
        return done

    def _on_node(self, step: str, **more: Any) -> Result:
        socket = (access.facts_of(self).get("runtime") or {}).get("socket")
        done = self.on_node(
            "node_removal", step=step, driver=self._values["uninstall_driver"], runtime_socket=socket, **more
        )
        return {"changed": done["changed"], "diff": done["changes"], "warnings": done["notices"]}

    def _look(self) -> Result:
        found = self.on_node("node_removal", step="look", driver=self._values["uninstall_driver"])
        warnings, in_cluster = [], access.joined(self)
        try:
            if in_cluster:
                host.locate(self)
        except lookup.NodeNotFoundError as error:
            in_cluster, warnings = False, [f"Only the machine is cleaned. {error}"]
        images = [
            it
            for it in found["images"]
            if self._values["uninstall_images"] or it.startswith(f"{REPOSITORY}:")
        ]
        return {"roles": found["roles"], "images": images, "in_cluster": in_cluster, "warnings": warnings}

    def _toolkit_config(self) -> str:
        require("tomlkit")
        from ..plugin_utils.runtime_config.toolkit.planner import restore

        text, record = unpack(self.on_node("node_removal", step="look")["toolkit"])
        return pack(restore(text, Record(**record)) if text is not None else None)

    def _capacity(self, cluster: Cluster, node: Node) -> Result:
        """The kubelet writes a resource back for five minutes after its plugin has gone."""
        names, dry_run = (
            traces.resources(node, self._values["verify_ignored_resources"] or ()),
            self._task.check_mode,
        )

        def has_rival() -> bool:
            """NVIDIA's plugin may be on its way back to a node that was migrated."""
            return bool(
                self.on_node("node_removal", step="look")["rival"] or predecessor.pod_on(cluster, node.name)
            )

        if not names or has_rival():
            return {}
        lingering: set[str] = set()

        def forgotten() -> bool:
            lingering.clear()
            lingering.update(set(names).intersection(self.on_node("node_devices")["offered"]))
            return not lingering or has_rival()

        warnings = []
        if not dry_run and not until(forgotten, self._values["uninstall_capacity_timeout"], pause=10):
            warnings.append(
                f"The kubelet still lists {', '.join(sorted(lingering))}, with none allocatable. Play again "
                "in five minutes to take that off the Node."
            )
        if lingering and has_rival():
            return {}
        diff = list(traces.drop(cluster, node.name, sorted(set(names) - lingering), dry_run=dry_run))
        return {"changed": bool(diff), "diff": diff, "warnings": warnings, "lingers": bool(lingering)}


def _require_no_gpu_pods(cluster: Cluster, node: Node) -> None:
    """The node cannot show those that have yet to start, or any while its runtime is down."""
    if names := [pods.name_of(pod) for pod in cluster.pods(node.name) if pods.limits(pod)]:
        raise GpunodeError(
            f"These pods have GPUs of {node.name}: {some(names)}. Let those end, or set "
            "uninstall_drain: true."
        )
