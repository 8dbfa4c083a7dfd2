"""A containerd whose config is the admin's own file."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

from ....module_utils.base.errors import GpunodeError
from ....module_utils.runtime.containerd.live import essentials
from ....module_utils.runtime.live import Features, Live
from ...framework.task import Task
from .. import options
from ..contract import Outcome, Wanted
from . import planner, validation
from .concerns import is_the_operators
from .effective import Config, Settings
from .remote import Remote, Survey, diffs, still_missing


def ensure(task: Task, runtime: Mapping[str, Any], wanted: Wanted) -> Outcome:
    remote = _remote(task, runtime)
    return converge(remote, remote.survey(), for_planner(wanted))


def observe(task: Task, runtime: Mapping[str, Any]) -> Outcome:
    return observed(_remote(task, runtime).survey())


def _remote(task: Task, runtime: Mapping[str, Any]) -> Remote:
    return Remote(task, runtime["config"], runtime["executable"], runtime["unit"], runtime.get("socket"))


def for_planner(wanted: Wanted) -> options.Wanted:
    return options.Wanted(
        cdi=wanted.cdi or None,
        nri=wanted.nri,
        nvidia_runtime=wanted.handler,
        nvidia_binary=wanted.handler_binary,
        nvidia_default=wanted.default,
        present=wanted.present,
        nri_validator=bool(wanted.nri),
        default_is_implied=wanted.default_is_implied,
    )


def converge(remote: Remote, survey: Survey, wanted: options.Wanted) -> Outcome:
    return carry_out(remote, survey, planner.plan(survey.snapshot, survey.release, wanted), wanted)


def carry_out(remote: Remote, survey: Survey, plan: planner.Plan, wanted: options.Wanted) -> Outcome:
    """Edit the config, and restart a daemon that would then run with other settings than it has."""
    present, live = wanted.present, survey.live
    if present:
        check_fits_node(remote, survey, plan, wanted.nvidia_binary)
    stale = bool(live and (plan.needed.lacking(live) or (present and live.faults)))
    restart = plan.before != plan.after or stale
    dropped = plan.before.handlers_missing_from(plan.after)
    restarted = remote.apply(survey, plan.changes, plan.trial, restart, plan.needed, dropped, present=present)
    warnings = list(plan.warnings)
    if remote.service and present and not (live or survey.stopped or restarted):
        warnings.append(
            f"The config is right, but {remote.service} does not answer on CRI to confirm it. "
            f"See `systemctl status {remote.service}`."
        )
    return replace(
        configured(plan.after),
        changed=bool(plan.changes or restarted or survey.leftovers),
        restarted=restarted,
        edited=plan.files,
        warnings=warnings,
        diff=diffs(plan.changes),
    )


def check_fits_node(remote: Remote, survey: Survey, plan: planner.Plan, toolkit: str | None) -> None:
    for fault in _misfits(plan.config, survey, still_missing(remote.action, survey.missing, toolkit)):
        raise GpunodeError(fault)


def _misfits(config: Config, survey: Survey, missing: Collection[str]) -> Iterator[str]:
    """The faults that a config has only on this node."""
    yield from validation.missing_files(config, missing)
    if survey.cgroupfs:
        yield from validation.under_cgroupfs(config)


def live_problems(live: Live | None) -> list[str]:
    return [f"The runtime runs with {fault}. Run site.yml." for fault in (live.faults if live else ())]


def configured(settings: Settings) -> Outcome:
    """An outcome without a change, as a config describes it."""
    return Outcome(
        changed=False,
        restarted=False,
        cdi=settings.cdi,
        nri=settings.nri and settings.nri_connections,
        nri_socket=settings.nri_socket,
        default_runtime=settings.default_runtime,
        runtimes=sorted(settings.runtimes),
        spec_dirs=settings.spec_dirs,
        operator_handlers=sorted(
            name for name, it in settings.runtimes.items() if is_the_operators(essentials(it)["BinaryName"])
        ),
    )


def observed(survey: Survey) -> Outcome:
    """A setting counts if it works now and would after a restart."""
    config = survey.config
    problems = [*validation.faults(config), *_misfits(config, survey, survey.missing)]
    if survey.rejection is not None and not problems:
        problems = [f"containerd rejects its config, and would not start again:\n{survey.rejection}"]
    outcome = replace(
        configured(config.settings()),
        edited=[file.path for file in config.files if file.edits],
        problems=problems or live_problems(survey.live),
    )
    if not (live := survey.live):
        return outcome
    return replace(
        outcome,
        cdi=outcome.cdi and not Features(cdi=True).lacking(live),
        nri=outcome.nri and live.serves(outcome.nri_socket),
        default_runtime=live.default_runtime,
        runtimes=[name for name in outcome.runtimes if name in live.handlers],
    )
