"""One task for one host, as the controller's code sees it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Callable, TypeVar

from ...module_utils.base.errors import GpunodeError
from ...module_utils.base.report import Report
from ...module_utils.lifecycle.facts import Facts
from . import output
from .batch import Batch
from .host_state import HostState, Operation, Trial
from .node import Channel, NodeCaller
from .runner import Runner

T = TypeVar("T")
PREFIX = "gpunode.k8s."


class InconclusiveError(Exception):
    """Ends a trial without refusing the node. The role finds out for itself when its turn comes."""


@dataclass
class Task:
    runner: Runner
    state: HostState
    channel: Channel
    check_mode: bool
    inputs: Mapping[str, Any] = field(default_factory=dict)
    """Variables that the task was given as its arguments."""
    report: Report = field(default_factory=Report)
    stops: list[str] = field(default_factory=list)
    """Where a dry run found that a real one would stop, after it has done what it can."""
    batch: Batch | None = None

    @classmethod
    def begin(cls, runner: Runner) -> Task:
        state = HostState.of(runner.variables["inventory_hostname"])
        # What is known of the task's own host says nothing about the one that it is delegated to.
        delegated = runner.connected_host != runner.variables["inventory_hostname"]
        return cls(runner, state, Channel(runner, HostState() if delegated else state), runner.check_mode)

    def dry_run(self, batch: Batch | None = None) -> Task:
        """The same task in check mode, with a report of its own."""
        return replace(self, check_mode=True, report=Report(), stops=[], batch=batch or self.batch)

    @property
    def node(self) -> NodeCaller:
        return NodeCaller(self.channel, self.report, self.check_mode, self.batch.call if self.batch else None)

    @property
    def host(self) -> str:
        return str(self.variables["inventory_hostname"])

    @property
    def variables(self) -> Mapping[str, Any]:
        """Ansible's own, not yet rendered. `values_of` is for the user's."""
        return self.runner.variables

    @property
    def id(self) -> str:
        """The same for all the hosts of this task."""
        return self.runner.task_id

    @property
    def play_id(self) -> str:
        return self.runner.play_id

    @property
    def facts(self) -> Facts:
        if self.state.facts is None:
            raise GpunodeError(
                "Nothing is known about this host. Apply the role gpunode.k8s.preflight first."
            )
        return self.state.facts

    @property
    def operation(self) -> Operation:
        return self.state.operation

    @property
    def is_trial(self) -> bool:
        """Whether this is preflight's dry run of a role, which the role's own task will follow."""
        return self.batch is not None

    @property
    def may_start_nvml(self) -> bool:
        """NVML loads an installed driver. A trial must not, as the module's options may be still to come."""
        return not self.is_trial or any(gpu.driver == "nvidia" for gpu in self.facts.bus.gpus)

    @property
    def as_if_drained(self) -> bool:
        """Whether this is a dry run for an upgrade, which will make the GPUs idle."""
        return self.check_mode and self.operation.will_drain

    @property
    def listed_roles(self) -> frozenset[str]:
        """The roles of the operation, or else of the play, that --skip-tags leaves."""
        names = self.operation.roles or self.variables.get("ansible_play_role_names", ())
        return frozenset(it.removeprefix(PREFIX) for it in names) - set(
            self.variables.get("ansible_skip_tags", ())
        )

    @property
    def roles(self) -> frozenset[str]:
        """Those that --tags leaves too, and that therefore run. An operation is chosen as a whole."""
        tags = self.variables.get("ansible_run_tags", ["all"])
        return (
            self.listed_roles
            if "all" in tags or self.operation.roles
            else self.listed_roles.intersection(tags)
        )

    def template(self, value: Any) -> Any:
        return self.runner.template(value)

    def values_of(self, names: Iterable[str]) -> dict[str, Any]:
        """Those of these variables that the host has, with their templates rendered."""
        values, overrides = {}, self.operation.overrides
        for name in names:
            if name in overrides:
                if overrides[name] is not None:
                    values[name] = overrides[name]
            elif name in self.inputs:
                values[name] = self.inputs[name]
            elif name in self.variables:
                values[name] = self.template(self.variables[name])
        return values

    def outcome_of(self, apply: Callable[[Task], T]) -> T | None:
        """What an earlier role's function returned for this host. None if that role has not run.

        In a trial, it is that role's trial that counts. Waiting for it costs a trip to the node.
        """
        outcome: T | None = self.state.outcomes.get(role_of(apply))
        if self.batch is None:
            return outcome
        self.batch.wait_for(role_of(apply))
        trial = self.trial_of(apply)
        if trial and not trial.complete:
            raise InconclusiveError
        return trial.outcome if trial else outcome

    def trial_of(self, apply: Callable[[Task], T]) -> Trial[T] | None:
        """Preflight's dry run of a role."""
        return self.state.trials.get(role_of(apply))

    @contextmanager
    def during(self, operation: Operation) -> Iterator[None]:
        """Make this the host's operation for the block."""
        before, self.state.operation = self.state.operation, operation
        try:
            yield
        finally:
            self.state.operation = before

    @contextmanager
    def tentative(self) -> Iterator[None]:
        """For work that an earlier role may yet make possible, so that its error must not fail preflight."""
        try:
            yield
        except GpunodeError as error:
            if self.is_trial:
                raise InconclusiveError from error
            raise

    def warn(self, *warnings: str) -> None:
        self.report.warnings += warnings

    def say(self, text: str) -> None:
        """Print a line now, such as what a long step does and how long it usually takes."""
        output.show(f"{self.host}: {text}")


def role_of(apply: Callable[[Task], object]) -> str:
    """A role's function is in the file, or the directory, of that name in plugin_utils/components."""
    return apply.__module__.partition(".components.")[2].partition(".")[0]
