"""CRI-O, which gets one drop-in of ours."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ....module_utils.base.errors import GpunodeError
from ....module_utils.runtime.change import Change
from ....module_utils.runtime.live import reads_our_specs
from ...framework.task import Task
from .. import options
from ..containerd.backend import for_planner, live_problems
from ..containerd.concerns import is_the_operators
from ..containerd.remote import diffs, still_missing
from ..contract import Outcome, Wanted
from . import planner, validation
from .effective import Config
from .remote import Remote, Survey


def ensure(task: Task, runtime: Mapping[str, Any], wanted: Wanted) -> Outcome:
    remote = _remote(task, runtime)
    return converge(remote, remote.survey(), for_planner(wanted))


def observe(task: Task, runtime: Mapping[str, Any]) -> Outcome:
    survey = _remote(task, runtime).survey()
    node = survey.node
    config = node.config(node.ours)
    written = config.as_live()
    live = survey.live or written
    problems = [*validation.faults(config, node.on_path), *validation.missing_files(config, survey.missing)]
    if survey.rejection is not None and not problems:
        problems = [survey.rejection]
    # What the config has lost goes at the next restart.
    return replace(
        _outcome(config),
        cdi=all(each.cdi and reads_our_specs(each.spec_dirs) for each in (written, live)),
        nri=bool(written.sockets) and live.serves(written.sockets[0]),
        default_runtime=live.default_runtime,
        runtimes=sorted(written.handlers.keys() & live.handlers.keys()),
        files=[node.files.ours] if node.ours else [],
        problems=problems or live_problems(survey.live),
    )


def _remote(task: Task, runtime: Mapping[str, Any]) -> Remote:
    return Remote(task, executable=runtime["executable"], service=runtime["unit"], address=runtime["socket"])


def converge(remote: Remote, survey: Survey, wanted: options.Wanted) -> Outcome:
    """Write the drop-in, and restart a daemon that would then run with other settings than it has."""
    node = survey.node
    plan = planner.plan(node, wanted)
    if wanted.present:
        missing = still_missing(remote.action, survey.missing, wanted.nvidia_binary)
        for fault in validation.missing_files(plan.after, missing):
            raise GpunodeError(fault)
    changed, restarted = remote.apply(survey, plan, present=wanted.present)
    warnings = list(plan.warnings)
    if remote.service and wanted.present and not (survey.live or survey.stopped or restarted):
        warnings.append(
            f"The config is right, but {remote.service} does not answer on {survey.address} to confirm it. "
            f"See `systemctl status {remote.service}`."
        )
    return replace(
        _outcome(plan.after),
        changed=changed,
        restarted=restarted,
        files=[node.files.ours] if plan.text else [],
        warnings=warnings,
        diff=diffs([Change(node.files.ours, node.ours, plan.text)] if plan.text != node.ours else []),
    )


def _outcome(config: Config) -> Outcome:
    live = config.as_live()
    return Outcome(
        changed=False,
        restarted=False,
        cdi=live.cdi,
        nri=bool(live.sockets),
        nri_socket=config.values["nri_listen"],
        default_runtime=live.default_runtime,
        runtimes=sorted(live.handlers),
        spec_dirs=live.spec_dirs,
        operator_handlers=sorted(
            name for name, it in live.handlers.items() if is_the_operators(it.get("runtime_path"))
        ),
    )
