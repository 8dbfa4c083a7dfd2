"""The links that follow the node's capacity: its labels, the user's assertions, and the smoke test."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

from ..module_utils.base.entry import Result
from ..module_utils.base.errors import GpunodeError
from ..module_utils.base.words import some
from ..module_utils.device_plugin import delivery
from ..module_utils.lifecycle.verify import audit
from ..plugin_utils.framework.action import ControllerAction
from ..plugin_utils.kube import access, host, labelling, ownership, rounds
from ..plugin_utils.kube.client.api import Cluster, Node
from ..plugin_utils.kube.runtime_class import HANDLER
from ..plugin_utils.lifecycle.verify import assertions
from ..plugin_utils.lifecycle.verify.smoke import AllInUseError, Smoke
from ..plugin_utils.settings import variables


class ActionModule(ControllerAction):
    argument_spec: ClassVar[dict[str, Any]] = {
        "found": {"type": "dict", "required": True},
        "advertised": {"type": "bool", "default": False},
        "labelled": {"type": "bool", "default": True},
    }

    def work(self, params: dict[str, Any]) -> Result:
        found = params["found"]
        values = variables.of(self)
        problems: dict[str, list[str]] = {}
        self._cautions: list[str] = []
        cluster, node = host.locate(self, rounds.join(self)) if params["advertised"] else (None, None)
        if node and params["labelled"] and found["labels"] is not None:
            problems.update(_check_labels(node, found["labels"]))
        if values["verify_assertions"]:
            known = {
                "gpus": [gpu for gpu in found["devices"] if gpu["health"] != "missing"],
                "driver_version": found["driver"],
                "resources": found["resources"],
            }
            facts = {**access.facts_of(self), **known, "labels": node.labels if node else found["labels"]}
            problems["assertions"] = list(assertions.problems(values["verify_assertions"], facts))
        if values["verify_smoke_test"] and cluster and node and not self._task.check_mode:
            try:
                self._smoke(cluster, node, found, values)
                problems["smoke"] = []
            except AllInUseError:
                self._cautions.append("no GPU was free for the smoke test")
            except GpunodeError as error:
                problems["smoke"] = [str(error)]
        links = {it: link for link, each in problems.items() for it in each}
        return {"links": links, "checked": list(problems), "cautions": self._cautions}

    def _smoke(
        self, cluster: Cluster, node: Node, found: Mapping[str, Any], values: Mapping[str, Any]
    ) -> None:
        runtime_class = None if delivery.uses_cdi(found["strategies"]) else HANDLER
        smoke = Smoke(cluster, node, values["verify_smoke_namespace"], runtime_class)
        minors = audit.minors_of(found["devices"])

        def given(uid: str) -> set[int]:
            return {minors[it] for it in self.on_node("node_devices", pod_uid=uid)["given"] if it in minors}

        smoke.sweep()
        smoke.require_isolation(values["verify_smoke_image"], None, given)
        resource = smoke.free_resource(found["resources"])
        smoke.require_isolation(values["verify_smoke_image"], resource, given)
        if values["verify_cuda_image"]:
            smoke.require_success(values["verify_cuda_image"], resource)


def _check_labels(node: Node, labels: Mapping[str, str]) -> dict[str, list[str]]:
    """The link with its problems. Empty, and so not checked, where we have set no labels."""
    try:
        record = ownership.read_record(node)
        if not record.labels:
            return {}
        planned = labelling.plan(node, labelling.Wanted(labels, record.taint))
    except GpunodeError as error:
        return {"labels": [str(error)]}
    wrong = planned.patch.get("metadata", {}).get("labels") or {}
    shown = [
        f"{key} is {node.labels.get(key, 'absent')}, and should be {wrong[key] or 'absent'}" for key in wrong
    ]
    stale = f"The labels of node {node.name} are stale: {some(shown)}. Run `site.yml --tags node_labels`."
    return {"labels": [stale] if wrong else []}
