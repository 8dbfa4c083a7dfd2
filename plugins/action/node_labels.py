"""Reads the labels on the node, and applies them from the controller, which alone has credentials."""

from __future__ import annotations

from functools import partial
from typing import Any, ClassVar

from ..module_utils.base.entry import Result
from ..module_utils.base.errors import GpunodeError
from ..module_utils.base.report import diff_entry
from ..module_utils.labels.names import PRESENT
from ..plugin_utils.framework.action import ControllerAction
from ..plugin_utils.kube import access, host, labelling, lookup, rounds
from ..plugin_utils.kube.client.api import UnavailableError
from ..plugin_utils.kube.taint import Taint


class ActionModule(ControllerAction):
    argument_spec: ClassVar[dict[str, Any]] = {
        "method": {"type": "str", "choices": ["api", "nfd"], "default": "api"},
        "nfd_folder": {"type": "str", "default": "/etc/kubernetes/node-feature-discovery/features.d"},
        "taint": {"type": "str"},
        "plugin_config": {"type": "str"},
        "node": {"type": "str"},
        "kubeconfig": {"type": "raw"},
        "context": {"type": "str"},
        "timeout": {"type": "int", "default": 60},
    }

    def work(self, params: dict[str, Any]) -> Result:
        taint, through_nfd = Taint.parse(params["taint"]), params["method"] == "nfd"
        if not (params["nfd_folder"] or "").startswith("/"):
            raise GpunodeError(f"node_labels_nfd_folder is {params['nfd_folder']!r}. Give an absolute path.")
        facts = access.facts_of(self)
        if not facts:
            raise GpunodeError("The host's facts are missing. Apply the role gpunode.k8s.node_labels.")
        if not access.joined(self):
            return {"skipped": True, "msg": "The node has not joined a cluster, so it has no Node to label."}
        cluster = access.connect(self, params["kubeconfig"], params["context"])
        on_node = partial(
            self.on_node,
            "node_features",
            has_gpus=facts["gpu_node"],
            plugin_config=params["plugin_config"],
            nfd_folder=params["nfd_folder"] if through_nfd else None,
        )
        worth_waiting = facts["gpu_node"] and not self._task.check_mode
        patience = params["timeout"] if worth_waiting else 0
        # No resourceVersion guards NFD's file, so it is not planned from a list that may be minutes old.
        shared = None if through_nfd else rounds.join(self)
        try:
            node = host.find_node(self, cluster, params["node"], patience, shared)
        except (lookup.NodeNotFoundError, UnavailableError) as error:
            if isinstance(error, lookup.NodeNotFoundError) and not facts["gpu_node"]:
                return on_node()
            if not self._task.check_mode:
                raise
            return {"warnings": [f"{error} A real run would fail, so its labels cannot be predicted."]}

        # The file comes last, so that a refusal by the cluster leaves everything as it was.
        without = [PRESENT] if labelling.opted_out(node) else []
        read = on_node(without=without, write=False)
        labels = {PRESENT: "true"} if read["labels"] is None else read["labels"]
        wanted = labelling.Wanted(
            labels,
            taint if PRESENT in labels else None,
            through_nfd,
            frozenset(read["withdrawn"]),
            complete=read["labels"] is not None,
        )
        plan = labelling.apply(cluster, node, wanted, params["timeout"], dry_run=self._task.check_mode)
        if read["changed"] and not self._task.check_mode:
            on_node(without=without)
        diff = [diff_entry(f"Node {node.name}", plan.before, plan.after)] if plan.patch else []
        return {
            "changed": bool(plan.patch) or read["changed"],
            "node": node.name,
            "labels": read["labels"],
            "diff": [*diff, *read["diff"]],
            "warnings": [*read["notes"], *plan.warnings],
            **({"msg": read["msg"]} if "msg" in read else {}),
        }
