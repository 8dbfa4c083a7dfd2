"""Tries and applies the roles in the table of components.

Preflight makes a dry run of every role at once. Where that finds nothing to do, and nothing can have changed
since, the role's own task does not ask the node again.
"""

from __future__ import annotations

import importlib
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Callable

from ...module_utils.base.components import BY_ROLE
from ...module_utils.base.errors import GpunodeError
from .. import components
from ..framework.batch import Batch
from ..framework.host_state import Trial
from ..framework.task import PREFIX, InconclusiveError, Task
from ..settings import variables

_MODULES = {role: importlib.import_module(f"{components.__name__}.{role}") for role in BY_ROLE}
_SITE_ROLES = {PREFIX + role for role in ("preflight", *BY_ROLE, "verify")}


def try_out(task: Task, roles: Iterable[str], checks: Mapping[str, Callable[[Task], object]]) -> None:
    """Make a dry run of these roles, and of any further checks. Each leaves a Trial in the host's state."""
    work = {**{role: _MODULES[role].apply for role in roles}, **checks}
    batch = Batch(task.channel)
    task.state.trials, task.state.outcomes = {}, {}
    batch.run({name: partial(_try, task.dry_run(batch), name, function) for name, function in work.items()})
    task.state.tried_with = _conditions(task)


def _try(task: Task, name: str, function: Callable[[Task], object]) -> None:
    outcome, problems, complete = None, [], False
    try:
        outcome, complete = function(task), True
    except GpunodeError as error:
        problems = error.problems
    except InconclusiveError:
        pass
    task.state.trials[name] = Trial(outcome, task.report, problems, task.stops, complete)


def pass_over_if_converged(task: Task) -> bool:
    """If no role of the play has anything to do, take the trials for their work, and return True.

    The roles then end before their tasks, each of which would cost Ansible a process.
    """
    state = task.state
    # Not `task.roles`: a role that the tags seem to leave out may yet run under a tag of the user's.
    listed = task.variables.get("ansible_play_role_names", ())
    trials = [state.trials.get(role) for role in BY_ROLE if PREFIX + role in listed]
    own = {role: trial for role, trial in state.trials.items() if role in BY_ROLE}
    if state.tried_with is None or not all(it and it.converged for it in (*trials, *own.values())):
        return False
    for role, trial in own.items():
        state.outcomes[role] = trial.outcome
        task.warn(*trial.report.warnings)
    return True


def apply(task: Task, role: str) -> None:
    """Do a role's work on the task's host. On one without GPUs, that is its `without_gpus`, if it has any."""
    state, module = task.state, _MODULES[role]
    trial = state.trials.get(role)
    if trial and trial.converged and state.tried_with is not None and state.tried_with == _conditions(task):
        state.outcomes[role] = trial.outcome
        task.warn(*trial.report.warnings)
        return
    if state.facts and not state.facts.gpu_node:
        if clean_up := getattr(module, "without_gpus", None):
            clean_up(task)
        return
    tried_with, state.tried_with = state.tried_with, None
    described, changes = len(task.report.summary), len(task.report.diff)
    state.outcomes[role] = module.apply(task)
    if not task.report.changed:
        state.tried_with = tried_with
    elif len(task.report.summary) == described and len(task.report.diff) > changes:
        task.report.did(f"{BY_ROLE[role].title} updated")


def _conditions(task: Task) -> dict[str, object] | None:
    """What a trial holds for. None where a task of the user's may come between it and the role."""
    if task.roles == {"preflight"}:
        # Its trials leave out what only a role that follows would do. A tag of the user's may yet run one.
        return None
    if task.operation.kind != "site" or not task.runner.plays_only(_SITE_ROLES, f"{PREFIX}release_lock"):
        return None
    return {"play": task.play_id, **variables.given(task)}
