"""Creates or deletes the RuntimeClass from the controller, which alone has credentials."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

from ansible.module_utils.parsing.convert_bool import boolean

from ..module_utils.base.entry import Result
from ..module_utils.base.errors import GpunodeError
from ..module_utils.base.report import diff_entry
from ..plugin_utils.framework import run_memory
from ..plugin_utils.framework.action import ControllerAction
from ..plugin_utils.kube import access, host, lookup, rounds
from ..plugin_utils.kube.client.api import Cluster, ForbiddenError, Node
from ..plugin_utils.kube.runtime_class import HANDLER, RuntimeClass, label_of

_NRI = "gpunode_nri_enabled"
_WITH_HANDLER = "container_runtime_nvidia_handler"
_ACCESS = ("gpunode_kubeconfig", "gpunode_kube_context", "gpunode_node_name")


class ActionModule(ControllerAction):
    argument_spec: ClassVar[dict[str, Any]] = {
        "name": {"type": "str", "default": HANDLER},
        "give_up": {"type": "bool", "default": False},
        "timeout": {"type": "int", "default": 30},
    }

    def work(self, params: dict[str, Any]) -> Result:
        self._name, self._label = params["name"], label_of(params["name"])
        self._result: Result = {"state": None, "reason": None, "diff": [], "warnings": []}
        self._round = rounds.join(self)
        values = self.values_of([_NRI, _WITH_HANDLER, *_ACCESS])
        with_handler = values.get(_WITH_HANDLER) is None or boolean(values[_WITH_HANDLER])
        gpu_node = self.task_vars.get("ansible_facts", {}).get("gpunode", {}).get("gpu_node", True)
        needed = gpu_node and with_handler and not boolean(values.get(_NRI) or False)
        needed = needed and not params["give_up"]
        try:
            if access.joined(self):
                kubeconfig, context, node_name = map(values.get, _ACCESS)
                cluster = access.connect(self, kubeconfig, context)
                patience = 0 if self._task.check_mode else params["timeout"]
                node = host.find_node(self, cluster, node_name, patience, self._round)
                lookup.patiently(lambda: self._settle(cluster, node, needed), patience)
        except GpunodeError as error:
            effect = "pods that name it may not start" if needed else "it stays if it exists"
            self._result["reason"] = f"The RuntimeClass {self._name} cannot be managed, so {effect}. {error}"
            self._result["warnings"].append(self._result["reason"])
        self._result["warnings"] += self._closing_words()
        return {**self._result, "changed": bool(self._result["diff"])}

    def _settle(self, cluster: Cluster, node: Node, needed: bool) -> None:
        with self._turn(cluster) as (runtime_class, reasons):
            if not self._result["diff"]:
                self._mark(runtime_class, node, needed)
            newly = bool(self._result["diff"])
            verdict = runtime_class.settle(needed, newly)
            if verdict.state != "present" or verdict.reason:
                reasons[cluster.server] = verdict.reason
        self._result.update(state=verdict.state, reason=verdict.reason)
        if verdict.state in ("created", "deleted"):
            self._show(f"RuntimeClass {self._name}", f"handler: {HANDLER}\n", added=needed)

    def _mark(self, runtime_class: RuntimeClass, node: Node, needed: bool) -> None:
        try:
            if runtime_class.mark(node, needed):
                self._show(f"Node {node.name}", f"{self._label}=true\n", added=needed)
        except ForbiddenError as error:
            if not needed:
                raise
            self._result["warnings"].append(
                f"Node {node.name} did not get the label {self._label}, so the RuntimeClass may be deleted "
                f"while it needs it. {error}"
            )

    @contextmanager
    def _turn(self, cluster: Cluster) -> Iterator[tuple[RuntimeClass, dict[str, Any]]]:
        """The hosts of a play take turns, so that a dry run predicts what the real one does."""
        task, subject = self._task, (cluster.identity, self._name)
        with (
            run_memory.entry("dry run", task.get_play()._uuid, task.check_mode, *subject) as pretended,
            run_memory.entry("listed", task._uuid, *subject) as seen,
            rounds.entry(self._round, "runtime class", *subject) as settled,
            run_memory.entry("runtime class", task._uuid) as told,
        ):
            yield (
                RuntimeClass(cluster, self._name, task.check_mode, pretended, seen, settled),
                told.setdefault("why", {}),
            )

    def _closing_words(self) -> list[str]:
        """Only the last host says why a class is kept. An earlier one may be keeping it for that host."""
        with run_memory.entry("runtime class", self._task._uuid) as told:
            done = told["done"] = [*told.get("done", ()), self.task_vars["inventory_hostname"]]
            for other in set(self.task_vars.get("ansible_play_batch", ())).difference(done):
                if (
                    self.task_vars["hostvars"][other]
                    .get("ansible_facts", {})
                    .get("gpunode", {})
                    .get("gpu_node")
                ):
                    return []
            return [reason for reason in told.pop("why", {}).values() if reason]

    def _show(self, subject: str, text: str, added: bool) -> None:
        self._result["diff"].append(diff_entry(subject, *(("", text) if added else (text, ""))))
