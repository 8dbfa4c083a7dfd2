"""Surveys the node, plans, and restarts the distribution's unit if its containerd would then differ."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ....module_utils.base.errors import GpunodeError
from ....module_utils.runtime import untried
from ....module_utils.runtime.containerd.live import essentials
from ....module_utils.runtime.distributions.rancher.startup import OPERATOR_TOOLKIT, Startup
from ....module_utils.runtime.live import Features, Live
from ...framework.task import Task
from ..containerd import backend
from ..containerd.concerns import is_the_operators
from ..containerd.remote import Remote, Survey, diffs
from ..contract import Outcome, Wanted
from . import layout, planner

_NAMES = {"k3s": "k3s", "rke2": "RKE2"}


def ensure(task: Task, runtime: Mapping[str, Any], wanted: Wanted) -> Outcome:
    unit = runtime["unit"]
    startup, remote, survey = _survey(task, runtime)
    files = layout.Layout(survey.snapshot, survey.release)
    plan = planner.plan(_NAMES[runtime["distribution"]], files, startup, wanted)
    leftover = plan.finds_toolkit and is_the_operators(startup.toolkit_runtime)
    if wanted.present:
        if leftover and wanted.handler_binary:
            raise GpunodeError(_leftover_problem(runtime, wanted.handler_binary))
        backend.check_fits_node(remote, survey, plan.result, wanted.handler_binary)
    before, after, needed = survey.config.settings(), plan.result.after, _needed(plan)
    differs = bool(plan.changes) and before != after
    if differs and before.default_runtime != after.default_runtime:
        needed = replace(needed, default_runtime=after.default_runtime)
    # An agent that waits for its server has no containerd yet, and a restart would not give it one.
    restart = survey.live is not None and (differs or _is_behind(survey.live, plan, needed, wanted.present))
    if restart or plan.changes:
        _check_template_is_in_effect(files, unit)
    if restart and startup.untried:
        raise untried.refusal(startup.untried[0], unit)
    dropped = before.handlers_missing_from(after)
    restarted = remote.apply(
        survey, plan.changes, plan.result.trial, restart, needed, dropped, present=wanted.present
    )
    warnings = list(plan.result.warnings)
    if leftover and wanted.present:
        warnings.append(
            f"The handler nvidia runs the GPU Operator's toolkit in {OPERATOR_TOOLKIT}, which may give every "
            "GPU to a pod that sets NVIDIA_VISIBLE_DEVICES. Delete that directory unless you need it."
        )
    if remote.service and not (survey.live or survey.stopped or restarted):
        warnings.append(
            f"The containerd of {unit} does not answer, so the settings are written and not confirmed. "
            f"See `systemctl status {unit}`, and run the play again."
        )
    return replace(
        backend.configured(after),
        changed=bool(plan.changes or restarted or survey.leftovers),
        restarted=restarted,
        edited=plan.edited,
        files=plan.files,
        warnings=warnings,
        diff=diffs(plan.changes),
    )


def observe(task: Task, runtime: Mapping[str, Any]) -> Outcome:
    if runtime["running"]:
        survey = _remote(task, runtime, unpacked=True).survey()
        outcome = backend.observed(survey)
        ours = task.variables["ansible_facts"]["gpunode"].get("toolkit_runtime")
        handler = survey.config.settings().runtimes.get("nvidia", {})
        if ours and not outcome.problems and is_the_operators(essentials(handler)["BinaryName"]):
            return replace(outcome, problems=[_leftover_problem(runtime, ours)])
        return outcome
    # The generated config is stale, or on a machine image missing.
    startup, _, survey = _survey(task, runtime)
    files = layout.Layout(survey.snapshot, survey.release)
    return backend.configured(planner.as_it_stands(_NAMES[runtime["distribution"]], files, startup))


def _leftover_problem(runtime: Mapping[str, Any], ours: str) -> str:
    return (
        f"{_NAMES[runtime['distribution']]} prefers the GPU Operator's toolkit in {OPERATOR_TOOLKIT} to "
        f"{ours}, so pods of the class nvidia escape the settings that keep GPUs from them. Once the "
        "Operator is gone and no pod of that class runs, delete that directory and run site.yml."
    )


def _survey(task: Task, runtime: Mapping[str, Any]) -> tuple[Startup, Remote, Survey]:
    found = task.on_node(
        "node_rancher", **{name: runtime[name] for name in ("distribution", "unit", "executable")}
    )
    startup, remote = Startup(**found["startup"]), _remote(task, runtime, found["unpacked"])
    return startup, remote, remote.survey([*layout.paths(runtime["config"]), startup.options_file])


def _remote(task: Task, runtime: Mapping[str, Any], unpacked: bool) -> Remote:
    if not unpacked:
        return Remote(task, runtime["config"], version=runtime["version"])
    return Remote(
        task,
        runtime["config"],
        runtime["executable"],
        runtime["unit"],
        runtime["socket"],
        supervised=True,
        generated=True,
        log=f"{runtime['data_dir']}/agent/containerd/containerd.log",
    )


def _needed(plan: planner.Plan) -> Features:
    """Releases differ in where they look for the toolkit, so the path that they find is their affair."""
    needed = plan.result.needed
    return replace(needed, handlers={name: {} for name in needed.handlers}) if plan.finds_toolkit else needed


def _is_behind(live: Live, plan: planner.Plan, needed: Features, present: bool) -> bool:
    """The distribution finds the toolkit only when it starts, so no file need have changed."""
    if needed.lacking(live) or (present and live.faults):
        return True
    return any(
        essentials(plan.result.after.runtimes[name])["BinaryName"] and not live.handlers[name]["BinaryName"]
        for name in needed.handlers
    )


def _check_template_is_in_effect(files: layout.Layout, unit: str) -> None:
    files.template.check_blocks_end()
    generated = files.snapshot.texts[files.snapshot.root]
    if generated is not None and files.template.is_newer_than(generated):
        raise untried.refusal(files.template.path, unit)
