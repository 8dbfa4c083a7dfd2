"""k0s's containerd: by a drop-in, or in containerd.toml itself where the admin has taken that over."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ...module_utils.base import versions
from ...module_utils.base.errors import GpunodeError
from ...module_utils.runtime.distributions.k0s import CONFIG
from ..framework.task import Task
from .containerd import k0s
from .containerd.backend import carry_out, converge, for_planner, observed
from .containerd.remote import Remote, Survey
from .contract import Outcome, Wanted

_CONTROLLER_CONFIG = "/etc/k0s/k0s.yaml"
_OLDEST = "1.27.1"
_LAST_WITH_VERSION_2 = (1, 35)


def ensure(task: Task, runtime: Mapping[str, Any], wanted: Wanted) -> Outcome:
    # k0s has the version of its Kubernetes.
    version = task.variables["ansible_facts"]["gpunode"]["kubelet"]["version"]
    if not version or versions.key(version) < versions.key(_OLDEST):
        raise GpunodeError(
            f"This is k0s {version or 'of unknown version'}. Upgrade it to {_OLDEST} or later, which has "
            "containerd 1.7 and reads drop-ins."
        )
    remote, survey = _survey(task, runtime)
    has_drop_in = survey.snapshot.texts[k0s.DROP_IN] is not None
    if remote.watched:
        plan = k0s.plan(survey.snapshot, survey.release, for_planner(wanted))
        outcome = carry_out(remote, survey, plan, for_planner(wanted))
        has_drop_in = next((c.after is not None for c in plan.changes if c.path == k0s.DROP_IN), has_drop_in)
    else:
        outcome = converge(remote, survey, for_planner(wanted))
    due = outcome.changed or versions.key(version) >= _LAST_WITH_VERSION_2
    blocks = has_drop_in and survey.release.major < 2 and due
    return replace(
        outcome,
        edited=[path for path in outcome.edited if path != k0s.DROP_IN],
        files=[k0s.DROP_IN] * has_drop_in,
        warnings=outcome.warnings + [k0s.UPGRADE] * blocks,
    )


def observe(task: Task, runtime: Mapping[str, Any]) -> Outcome:
    remote, survey = _survey(task, runtime)
    if remote.watched:
        survey = replace(survey, config=k0s.config_of(survey.snapshot, survey.release))
    outcome = observed(survey)
    return replace(outcome, edited=[path for path in outcome.edited if path != k0s.DROP_IN])


def _survey(task: Task, runtime: Mapping[str, Any]) -> tuple[Remote, Survey]:
    """The remote has `watched` only where k0s manages the config."""
    if not runtime["version"]:
        raise GpunodeError(f"`{runtime['program']} version --json` names no containerd. Install k0s again.")
    # What k0s generated is stale while it is stopped, and its containerd may be missing or an older one.
    remote = Remote(task, k0s.DROP_IN, version=runtime["version"], watched=k0s.FOLDER)
    if runtime["running"]:
        remote = replace(
            remote,
            executable=runtime["executable"],
            service=runtime["unit"],
            address=runtime["socket"],
            ctr=[runtime["program"], "ctr"],
            supervised=True,
            source=CONFIG,
        )
    survey = remote.survey([CONFIG, k0s.PATTERN])
    if k0s.is_managed(survey.snapshot, survey.release):
        return remote, survey
    options_files = [_CONTROLLER_CONFIG] if "controller" in runtime["unit"] else []
    remote = replace(remote, path=CONFIG, watched=None, options_files=options_files)
    return remote, remote.survey([k0s.DROP_IN])
