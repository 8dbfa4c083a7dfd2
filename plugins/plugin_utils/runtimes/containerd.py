"""A containerd whose config is the admin's own file."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ...module_utils.runtimes.live import Features
from .. import runtime_options
from ..action import ControllerAction
from ..containerd import planner
from ..containerd.effective import Settings
from ..containerd.remote import Remote, Survey, diffs
from .contract import Outcome, Wanted


def ensure(action: ControllerAction, runtime: Mapping[str, Any], wanted: Wanted) -> Outcome:
    remote = _remote(action, runtime)
    return converge(remote, remote.survey(), for_planner(wanted))


def observe(action: ControllerAction, runtime: Mapping[str, Any]) -> Outcome:
    return observed(_remote(action, runtime).survey())


def _remote(action: ControllerAction, runtime: Mapping[str, Any]) -> Remote:
    return Remote(action, runtime["config"], runtime["executable"], runtime["unit"], runtime.get("socket"))


def for_planner(wanted: Wanted) -> runtime_options.Wanted:
    return runtime_options.Wanted(
        cdi=wanted.cdi or None,
        nri=wanted.nri,
        nvidia_runtime=wanted.handler,
        nvidia_binary=wanted.handler_binary,
        nvidia_default=wanted.default,
        present=wanted.present,
    )


def converge(remote: Remote, survey: Survey, wanted: runtime_options.Wanted) -> Outcome:
    return carry_out(remote, survey, planner.plan(survey.snapshot, survey.release, wanted), wanted.present)


def carry_out(remote: Remote, survey: Survey, plan: planner.Plan, present: bool = True) -> Outcome:
    """Edit the config, and restart a daemon that would then run with other settings than it has."""
    stale = bool(survey.live and plan.needed.lacking(survey.live))
    restart = plan.before != plan.after or stale
    dropped = plan.before.handlers_missing_from(plan.after)
    restarted = remote.apply(survey, plan.changes, plan.trial, restart, plan.needed, dropped)
    warnings = list(plan.warnings)
    if remote.service and present and not (survey.live or survey.stopped or restarted):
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
    )


def observed(survey: Survey) -> Outcome:
    """A setting counts if it works now and would after a restart."""
    outcome = replace(
        configured(survey.config.settings()), edited=[file.path for file in survey.config.files if file.edits]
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
