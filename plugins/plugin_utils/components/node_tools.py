"""The role node_tools: delivers the gpunode program, and tells the other roles which code a node has."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass

from ...module_utils.host import release
from ..artifacts import program
from ..artifacts.bundle import supply
from ..framework.task import Task

_ROLE = "node_tools"


@dataclass(frozen=True)
class Program:
    release: str
    """The ID of the release that is current after the role."""


def apply(task: Task) -> Program:
    own = program.release_id(_target(task))
    # A play may apply the role twice, and the facts are from before the first time.
    known = {*task.facts.releases, _delivered(task)}
    for chosen in dict.fromkeys([task.operation.release or own, own]):
        if chosen in known and task.node.change(_ROLE, release.activate, chosen):
            break
    else:
        task.node.change(_ROLE, release.install, own, None if task.check_mode else _send(task))
    if not task.check_mode:
        task.state.code_installed = chosen == own
    return Program(chosen)


def release_id(task: Task) -> str | None:
    """The node's current release once node_tools has had its turn. None if it has none and gets none."""
    if delivered := _delivered(task):
        return delivered
    if not task.check_mode or _ROLE in task.variables.get("ansible_skip_tags", ()):
        return task.facts.release
    earlier = task.operation.release
    return earlier if earlier in task.facts.releases else program.release_id(_target(task))


def code_version(task: Task, unit: str) -> str:
    """A value that changes only with the code that a daemon of the table of components runs.

    The release's ID stands in where that release has no digests.
    """
    current, target = release_id(task) or "", _target(task)
    if current == program.release_id(target):
        return program.code_versions(target)[unit]
    return task.facts.releases.get(current, {}).get(unit, current)


def _delivered(task: Task) -> str | None:
    done = None if task.is_trial else task.outcome_of(apply)
    return done.release if done else None


def _target(task: Task) -> program.Target:
    system = task.facts.system
    return program.Target(system.python, system.python_version, system.architecture)


def _send(task: Task) -> release.Delivery:
    target = _target(task)
    if bundle := supply.bundle_of(task):
        wheels = program.bundled_wheels(bundle.wheels(task.facts.system), target.version)
    else:
        wheels = program.wheels(supply.cache_of(task), target)
    content = program.with_wheels(wheels)
    path = task.node.send(content, "gpunode.zip")
    return release.Delivery(path, hashlib.sha256(content).hexdigest(), program.code_versions(target))
