"""The role cdi: keeps a node's device nodes and CDI specs right, and retires the specs when CDI is off."""

from __future__ import annotations

from ...module_utils.base.components import BY_ROLE, DEVICES_UNIT
from ...module_utils.base.errors import GpunodeError
from ...module_utils.base.names import some
from ...module_utils.cdi import generator, install
from ..framework import units
from ..framework.task import InconclusiveError, Task
from ..kube import access, host
from ..settings import variables
from . import node_tools

_ROLE = "cdi"
_LOOKUP_SECONDS = 3
# The kubelet knows a static pod by this hash, and not by the UID of its mirror.
_STATIC_UID = "kubernetes.io/config.mirror"


def apply(task: Task) -> None:
    values = variables.of(task)
    setup = install.CdiSetup(
        enabled=values["gpunode_cdi_enabled"],
        generator=generator.chosen(values["cdi_generator"], toolkit=values["gpunode_toolkit_enabled"]),
        units={
            unit: units.render(unit, runtime=task.facts.runtime, runtime_units=units.RUNTIME_UNITS)
            for unit in BY_ROLE[_ROLE].units
        },
        toolkit_drop_in=units.render("nvidia-cdi-refresh.conf"),
        code_version=node_tools.code_version(task, DEVICES_UNIT),
    )
    if not task.may_start_nvml:
        raise InconclusiveError
    task.node.change(_ROLE, install.ensure, setup, is_trial=task.is_trial)


def retire(task: Task) -> None:
    """Remove the specs and their units once the pods that were given CDI devices have ended, or else warn."""
    kept = task.node.change(_ROLE, install.retire, frozenset())
    if kept and kept.pods:
        if reason := _still_needed(task, kept.pods):
            kept = install.SpecsKept(reason)
        else:
            kept = task.node.change(_ROLE, install.retire, kept.pods)
    if kept:
        task.warn(f"CDI is off, but its specs stay for now. {kept.reason}")


def _still_needed(task: Task, allocated: frozenset[str]) -> str | None:
    try:
        pods = _unfinished_pods(task)
    except GpunodeError as error:
        return f"It is unknown whether the pods that were given CDI devices have ended. {error}"
    if holders := sorted(pods[uid] for uid in allocated if uid in pods):
        return (
            f"These pods need them to restart a container: {some(holders)}. "
            "Re-run the playbook when they have ended."
        )
    return None


def _unfinished_pods(task: Task) -> dict[str, str]:
    """Their names by their UIDs."""
    if not access.joined(task):
        return {}
    cluster, node = host.locate(task, patience=_LOOKUP_SECONDS)
    return {
        (pod.get("annotations") or {}).get(_STATIC_UID, pod["uid"]): f"{pod['namespace']}/{pod['name']}"
        for pod in (item["metadata"] for item in cluster.pods(node.name))
    }
