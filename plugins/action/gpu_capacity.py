"""Waits, on the controller, for a node to advertise its GPUs."""

from __future__ import annotations

from dataclasses import asdict
from functools import partial
from typing import Any, ClassVar

from ansible.errors import AnsibleConnectionFailure

from ..module_utils.base.entry import Result
from ..module_utils.base.errors import GpunodeError
from ..module_utils.sharing.devices import GPU_RESOURCE
from ..plugin_utils.framework.action import ControllerAction
from ..plugin_utils.kube import access, capacity, host, listing, rounds
from ..plugin_utils.kube.client.api import Node


class ActionModule(ControllerAction):
    argument_spec: ClassVar[dict[str, Any]] = {
        "expected": {"type": "int"},
        "allocatable": {"type": "int"},
        "resources": {"type": "dict"},
        "exclusive": {"type": "bool", "default": False},
        "ignored": {"type": "list", "elements": "str", "default": []},
        "resource": {"type": "str", "default": GPU_RESOURCE},
        "node": {"type": "str"},
        "kubeconfig": {"type": "raw"},
        "context": {"type": "str"},
        "timeout": {"type": "int", "default": 60},
    }

    def work(self, params: dict[str, Any]) -> Result:
        goal = capacity.Goal(_counts(params), params["exclusive"], params["ignored"], self._reserved)
        cluster = access.connect(self, params["kubeconfig"], params["context"])
        find = host.finder(self, params["node"], self._facts)
        listed = listing.search(rounds.join(self), cluster, find)
        found = capacity.read(listed, goal) if listed else None
        if not found or found.problem:
            found = capacity.wait(cluster, partial(find, cluster), goal, params["timeout"])
        reading = asdict(found)
        problem = reading.pop("problem")
        return {**reading, "matches": not problem, **({"failed": True, "msg": problem} if problem else {})}

    def _reserved(self, node: Node) -> dict[str, int]:
        """Nothing, if the host is another machine than the node or cannot tell."""
        if self._task.delegate_to:
            return {}
        try:
            found = self.on_node("node_reservations")
        except (GpunodeError, AnsibleConnectionFailure):
            return {}
        return found["reserved"] if found["boot_id"] == node.boot_id else {}

    def _facts(self) -> dict[str, Any]:
        facts = access.facts_of(self)
        # On a delegate or over a local connection, a module would describe another machine.
        if not facts and not self._task.delegate_to and self._connection.transport != "local":
            facts = self.on_node("node_facts")["ansible_facts"]["gpunode"]
        return facts


def _counts(params: dict[str, Any]) -> dict[str, capacity.Counts]:
    if (params["expected"] is None) == (params["resources"] is None):
        raise GpunodeError("Give either expected or resources.")
    if params["resources"] is None:
        single = {"capacity": params["expected"], "allocatable": params["allocatable"]}
        return {params["resource"]: capacity.Counts.parse(params["resource"], single)}
    if params["allocatable"] is not None or params["resource"] != GPU_RESOURCE:
        raise GpunodeError("resource and allocatable go with expected. Put their values into resources.")
    return {name: capacity.Counts.parse(name, given) for name, given in params["resources"].items()}
