"""Creates or deletes the RuntimeClass for one host after another, from the controller."""

from __future__ import annotations

from contextlib import suppress

from ....module_utils.base.errors import GpunodeError
from ....module_utils.base.waiting import Deadline
from ...framework import run_memory
from ...framework.host_state import HostState
from ...framework.task import Task
from ...kube import access, host, lookup, rounds
from ...kube.client.api import Cluster, ForbiddenError, Node
from ...kube.runtime_class import CLASSES, HANDLER, RuntimeClass, label_of
from ...runtime_config.contract import ROLE

_PATIENCE_SECONDS = 30


def is_settled(task: Task, needed: bool, name: str = HANDLER) -> bool:
    """Whether `settle` would have nothing to do and nothing to say. It only reads, once for all hosts."""
    if not access.joined(task):
        return True
    with suppress(GpunodeError):
        shared = rounds.join(task)
        cluster, node = host.locate(task, shared, 0)
        found = rounds.get(shared, cluster, CLASSES, name)
        handler = found["handler"] if found else None
        return (label_of(name) in node.labels) == needed and handler == (HANDLER if needed else None)
    return False


def settle(task: Task, needed: bool, name: str = HANDLER) -> None:
    """Label the host's node by whether it needs the class, and create or delete the class to match."""
    shared, patience = rounds.join(task), 0 if task.check_mode else _PATIENCE_SECONDS
    try:
        if access.joined(task):
            cluster, node = host.locate(task, shared, patience)
            claim = _Claim(task, shared, cluster, node, name, needed)
            Deadline(patience).retry(claim.settle, lookup.TRANSIENT)
    except GpunodeError as error:
        effect = "pods that name it may not start" if needed else "it stays if it exists"
        task.warn(f"The RuntimeClass {name} cannot be managed, so {effect}. {error}")
    task.warn(*_closing_words(task))


class _Claim:
    """One node's need of the class, or its lack of one."""

    def __init__(
        self, task: Task, shared: rounds.Round | None, cluster: Cluster, node: Node, name: str, needed: bool
    ) -> None:
        self._task, self._round, self._cluster = task, shared, cluster
        self._node, self._name, self._needed = node, name, needed
        self._marked = False

    def settle(self) -> None:
        """The hosts of a play take turns, so that a dry run predicts what the real one does."""
        task, subject = self._task, (self._cluster.identity, self._name)
        with (
            run_memory.entry("dry run", task.play_id, task.check_mode, *subject) as pretended,
            run_memory.entry("listed", task.id, *subject) as seen,
            rounds.entry(self._round, "runtime class", *subject) as settled,
            run_memory.entry("runtime class", task.id) as told,
        ):
            runtime_class = RuntimeClass(self._cluster, self._name, task.check_mode, pretended, seen, settled)
            # A second attempt must not report the label again.
            self._marked = self._marked or self._mark(runtime_class)
            verdict = runtime_class.settle(self._needed, self._marked)
            if verdict.state != "present" or verdict.reason:
                told.setdefault("why", {})[self._cluster.server] = verdict.reason
        if verdict.state in ("created", "deleted"):
            self._show(f"RuntimeClass {self._name}", f"handler: {HANDLER}")
            task.report.did(f"RuntimeClass {self._name} {verdict.state}")

    def _mark(self, runtime_class: RuntimeClass) -> bool:
        node, label = self._node, label_of(self._name)
        try:
            if not runtime_class.mark(node, self._needed):
                return False
        except ForbiddenError as error:
            if not self._needed:
                raise
            self._task.warn(
                f"Node {node.name} did not get the label {label}, so the RuntimeClass may be deleted "
                f"while it needs it. {error}"
            )
            return False
        self._show(f"Node {node.name}", f"{label}=true")
        self._task.report.did(f"RuntimeClass label {'added' if self._needed else 'removed'}")
        return True

    def _show(self, subject: str, text: str) -> None:
        self._task.report.note(subject, *(("", text) if self._needed else (text, "")))


def _closing_words(task: Task) -> list[str]:
    """Only the last host says why a class is kept. An earlier one may be keeping it for that host."""
    with run_memory.entry("runtime class", task.id) as told:
        done = told.setdefault("done", set())
        done.add(task.host)
        for other in set(task.variables.get("ansible_play_batch", ())) - done:
            if _will_settle(HostState.of(other)):
                return []
            done.add(other)
        return [reason for reason in told.pop("why", {}).values() if reason]


def _will_settle(state: HostState) -> bool:
    """A host whose trial found nothing to do, and still holds, skips the role."""
    trial = state.trials.get(ROLE)
    skips = trial and trial.converged and state.tried_with is not None
    return bool(state.facts and state.facts.gpu_node and not skips)
