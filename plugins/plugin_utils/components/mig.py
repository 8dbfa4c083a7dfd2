"""The role mig: gives the GPUs their declared layout, and has the node restore it at every boot."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Callable

from ...module_utils.base.components import MIG_UNIT
from ...module_utils.base.errors import GpunodeError
from ...module_utils.driver import modules
from ...module_utils.maintenance import clients
from ...module_utils.mig import install, traces, unit
from ...module_utils.mig.install import NEEDS_STRATEGY, MigRequest, MigResult
from ...module_utils.mig.layout import MigRule
from ...module_utils.plugin_config.model import Config
from ..framework import units
from ..framework.task import Task
from ..maintenance import drain, plugin_pod
from ..maintenance.reboot import reboot
from ..settings import config_source, mig_layout, user_files, variables

_POWER_CYCLE = "Switch the machine off and on; in a cloud, stop and start it."


def apply(task: Task) -> MigResult:
    values = variables.of(task)
    rules = mig_layout.declared(values, partial(user_files.read, task))
    if not rules:
        if _trial_found_nothing(task) or not task.node.read(traces.found):
            return MigResult()
        return _cordoned_if_needed(task, lambda _: task.node.change(traces.ROLE, unit.undeclare))
    stop_units = mig_layout.stop_units(values)
    # By itself, preflight tries all the roles.
    plugin_follows = "device_plugin" in task.roles or (task.is_trial and "mig" not in task.roles)
    plugin = _coming_config(task, rules) if plugin_follows else None
    request = MigRequest(rules, stop_units, values["gpunode_runtime"], plugin, task.as_if_drained)
    text = _unit_text(stop_units)

    def attempt(prepared: bool) -> MigResult:
        return task.node.change(traces.ROLE, unit.ensure, replace(request, prepared=prepared), text)

    result = _cordoned_if_needed(task, attempt)
    if result.reboot_reason:
        objections = [*result.reboot_objections, task.node.read(modules.boots_without_driver)]
        if any(objections):
            raise GpunodeError(" ".join(filter(None, [result.reboot_reason, *objections])))
        # A new layout may be advertised only once a later role has configured the plugin.
        reboot(
            task, result.reboot_reason, lambda: _cordoned_if_needed(task, attempt).reboot_reason, _POWER_CYCLE
        )
    return result


def apply_once(task: Task, request: MigRequest) -> MigResult:
    """Give the GPUs a layout that lasts until the next boot."""
    return _cordoned_if_needed(
        task, lambda it: task.node.change(traces.ROLE, install.apply_once, replace(request, prepared=it))
    )


def _trial_found_nothing(task: Task) -> bool:
    """Whether preflight found no trace of a layout. Only this role can have stored one since."""
    trial = None if task.is_trial else task.trial_of(apply)
    return bool(trial and trial.converged and trial.outcome == MigResult() and not task.outcome_of(apply))


def _cordoned_if_needed(task: Task, attempt: Callable[[bool], MigResult]) -> MigResult:
    """Make the change, so that no pod is scheduled onto a device that is about to go.

    `attempt` takes whether the node is prepared. The cluster is asked only if the node says that it must be.
    """
    result = attempt(False)
    if task.check_mode and result.cordon_left:
        task.report.note(task.host, "cordoned", "")
    if task.check_mode or not (result.needs_cordon or result.cordon_left):
        return result
    with ExitStack() as preparations:
        try:
            preparations.enter_context(
                drain.cordoned(task, needed=result.needs_cordon, left_over=result.cordon_left)
            )
            task.report.changed |= result.cordon_left
        except GpunodeError as error:
            task.warn(
                "The node is not cordoned for the MIG change, so a pod that is scheduled for one of the "
                f"changing GPUs just now can be rejected. {error}"
                if result.needs_cordon
                else f"The cordon of an interrupted MIG change cannot be lifted. {error}"
            )
        if not result.needs_cordon:
            return result
        task.say("Changing the MIG layout. That usually takes less than a minute.")
        if result.plugin_in_pod:
            preparations.enter_context(plugin_pod.paused(task, in_pod=True))
        return attempt(True)


def _coming_config(task: Task, rules: Sequence[MigRule]) -> Config:
    """What bears on MIG in the config that the device plugin is about to get."""
    config = config_source.compose(task).config
    # This much is known before the node has a driver.
    last = rules[-1]
    certain = last.spec.enabled and last.gpus != () and not (last.models or config.excluded)
    if certain and config.mig_strategy == "none":
        raise GpunodeError(f"The MIG layout turns MIG on, but {NEEDS_STRATEGY}")
    return Config(
        mig_strategy=config.mig_strategy, excluded=config.excluded, mig_patterns=config.mig_patterns
    )


def _unit_text(stop_units: Sequence[str]) -> str:
    services = [f"{it.removesuffix('.service')}.service" for it in stop_units]
    # The unit is ordered after these two.
    later = [it for it in services if it not in (clients.PERSISTENCED, clients.FABRIC_MANAGER)]
    return units.render(MIG_UNIT, before=[*later, *units.RUNTIME_UNITS], stop_units=stop_units)
