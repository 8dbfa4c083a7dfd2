"""The role container_runtime on a node whose daemon and binary say what a test wants them to."""

from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import patch

from unit.tasks import make_task

from ansible_collections.gpunode.k8s.plugins.module_utils.base.errors import GpunodeError
from ansible_collections.gpunode.k8s.plugins.module_utils.runtime import reading
from ansible_collections.gpunode.k8s.plugins.module_utils.runtime.containerd import node
from ansible_collections.gpunode.k8s.plugins.plugin_utils.components import container_runtime


class FakeRuntime:
    """Subclasses set `runtime`, and may give `facts`. `run` is one task, whose report is then `report`."""

    check_mode = False
    facts = SimpleNamespace(toolkit_runtime=None)

    def run(self, work):
        task = make_task(facts=self.facts, check_mode=self.check_mode, stand_ins=self.stand_ins())
        self.report = task.report
        return work(task, task.node.read(reading.read, self.runtime))

    def ensure(self, wanted):
        """The state, together with the task's report."""
        state = self.run(lambda task, found: container_runtime.backend_for(task, found).converge(wanted))
        return SimpleNamespace(**vars(state), **vars(self.report))

    def observe(self):
        return self.run(container_runtime.observe)

    def stand_ins(self):
        return {}


class FakeContainerd(FakeRuntime):
    """Real files. `found` has the fields of the reading that a binary or a daemon would give."""

    def __init__(self, runtime, **found):
        self.runtime, self.found = runtime, found

    def run(self, work):
        with patch.object(reading, "containerd", SimpleNamespace(read=self.read)):
            return super().run(work)

    def stand_ins(self):
        return {node.apply: self.apply}

    def read(self, at):
        return replace(node.ContainerdReading(at, node.Snapshot.take(at.path, at.patterns)), **self.found)

    def apply(self, changes, at, update):
        if self.found.get("rejection") and update.copies:
            raise GpunodeError(self.found["rejection"])
        self.write(at, update)
        changes.report.changed = bool(update.edits or update.restart)
        return update.restart

    def write(self, at, update):
        for edit in update.edits:
            edit.make()
