"""Joins preflight's dry runs into a host's plan."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any, ClassVar

from ansible.module_utils.parsing.convert_bool import boolean

from ..module_utils.base.entry import Result
from ..module_utils.base.errors import GpunodeError
from ..plugin_utils.framework.action import ControllerAction
from ..plugin_utils.kube.disruption import limit, turn
from ..plugin_utils.kube.disruption.slots import NodeKind
from ..plugin_utils.lifecycle import upgrade_plan
from ..plugin_utils.settings import variables

_REBOOT = "gpunode_allow_reboot"


class ActionModule(ControllerAction):
    argument_spec: ClassVar[dict[str, Any]] = {"trials": {"type": "dict", "required": True}}

    def work(self, params: dict[str, Any]) -> Result:
        found = self.on_node("node_upgrade_note")
        if not found["present"]["release"]:
            raise GpunodeError("The node is not provisioned, so there is nothing to upgrade. Run site.yml.")
        plan = upgrade_plan.make(found["present"], found["unfinished"], params["trials"])
        stops = list(params["trials"]["driver"].get("stops", ()))
        allowed = boolean(self.values_of([_REBOOT]).get(_REBOOT, False))
        if plan.reboots and not (stops or allowed):
            stops.append("The MIG layout needs a reboot. Set gpunode_allow_reboot: true.")
        if stops:
            raise GpunodeError("\n".join(stops))
        values = variables.of(self)
        kind = turn.kind_of(self) if plan.changes else None
        return {
            **asdict(plan),
            "server": kind is NodeKind.SERVER,
            "joined": kind is not NodeKind.UNJOINED,
            "workloads": kind in (NodeKind.BUSY, NodeKind.SERVER),
            "batches": values["upgrade_batches"],
            "max_unavailable": values[limit.VARIABLE],
            "resumed": found["unfinished"] is not None,
            "overrides": upgrade_plan.overrides(plan.earlier),
            "summary": upgrade_plan.summary(plan),
        }
