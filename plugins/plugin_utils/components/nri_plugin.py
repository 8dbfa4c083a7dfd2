"""The role nri_plugin: runs the NRI plugin, or removes it when NRI is turned off."""

from __future__ import annotations

from ...module_utils.base.components import NRI_UNIT
from ...module_utils.base.errors import GpunodeError
from ...module_utils.nri import install
from ..framework import units
from ..framework.task import InconclusiveError, Task
from ..settings import sandbox, variables
from . import container_runtime, node_tools

_ROLE = "nri_plugin"


def apply(task: Task) -> None:
    with task.tentative():
        if variables.of(task)["gpunode_nri_enabled"]:
            _run(task)
        else:
            without_gpus(task)


def without_gpus(task: Task) -> None:
    if task.facts.nri_installed and not variables.of(task)["gpunode_nri_enabled"]:
        task.node.change(_ROLE, install.remove)


def _run(task: Task) -> None:
    values, (_, runtime) = variables.of(task), sandbox.stack_of(task.facts)
    found = container_runtime.observe(task)
    # In a dry run, container_runtime has not turned it on yet.
    if not (found.nri or task.is_trial or (task.check_mode and "container_runtime" in task.roles)):
        raise GpunodeError(
            "NRI is off in the container runtime. Apply the role gpunode.k8s.container_runtime first."
        )
    unit = units.render(
        NRI_UNIT,
        runtime_units={*units.RUNTIME_UNITS, runtime.unit} - {None},
        sandbox=sandbox.unit_sandbox(task.facts, True, found.nri_socket, found.spec_dirs),
    )
    flags = [*install.place_flags(found.nri_socket, found.spec_dirs), *install.namespace_flags(values)]
    version = node_tools.code_version(task, NRI_UNIT)
    connected = task.node.change(_ROLE, install.ensure, unit, version, flags, runtime.running)
    if task.is_trial and not (found.nri and connected):
        raise InconclusiveError
