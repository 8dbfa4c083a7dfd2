"""The role's decisions, against a node whose config is a string."""

import tomllib
from types import SimpleNamespace

import pytest
from unit.tasks import make_task

from ansible_collections.gpunode.k8s.plugins.module_utils.base.errors import GpunodeError
from ansible_collections.gpunode.k8s.plugins.module_utils.runtime.discovery import Runtime
from ansible_collections.gpunode.k8s.plugins.module_utils.toolkit import closing, install
from ansible_collections.gpunode.k8s.plugins.module_utils.toolkit.closing import Dependents
from ansible_collections.gpunode.k8s.plugins.module_utils.toolkit.settings import (
    OPT_OUT,
    VARIABLE_KEY,
    ConfigRecord,
)
from ansible_collections.gpunode.k8s.plugins.plugin_utils.components import container_toolkit
from ansible_collections.gpunode.k8s.plugins.plugin_utils.framework.host_state import Operation

OPEN = "# The admin's.\ndebug = true\n"
JOB = Dependents({"ml/train/main": "uid"})


class Machine:
    def __init__(self, text=OPEN, installed=True, needed_by=None):
        self.text, self.installed, self.needed_by = text, installed, needed_by or Dependents()
        self.record, self.later = ConfigRecord(), None

    @property
    def is_open(self):
        return tomllib.loads(self.text or "").get(VARIABLE_KEY, True)

    def survey(self, changes, request, guard):
        if not self.installed:
            changes.note("packages", "", "toolkit")
        needed_by, pending = self.needed_by if guard and self.is_open else None, self.later is not None
        return install.ToolkitSurvey(
            "1.20.0", [], self.text, self.record, self.is_open, [], [], needed_by, [], pending, pending
        )

    def write_config(self, changes, edit):
        assert edit.before == self.text
        self.text, self.record = edit.after, edit.record

    def install(self, changes, request, edit):
        self.write_config(changes, edit)
        if not self.installed:
            self.installed, self.text = True, self.text.replace("# The admin's.\n", "")
        return "1.20.0", self.text

    def postpone_hardening(self, changes, later, record):
        self.later = later

    def cancel(self, changes):
        self.later = None

    def play(self, stage=None, check_mode=False, **values):
        functions = (install.survey, install.install, install.write_config, install.postpone_hardening)
        stand_ins = {it: getattr(self, it.__name__) for it in (*functions, closing.cancel)}
        facts = SimpleNamespace(
            runtime=Runtime("containerd", "2.1.0", "/usr/bin/containerd", "containerd.service", None),
            toolkit_runtime="/usr/bin/nvidia-container-runtime" if self.installed else None,
            system=SimpleNamespace(installable=True),
            kubelet=SimpleNamespace(joined=False),
        )
        task = make_task(values, facts=facts, check_mode=check_mode, stand_ins=stand_ins)
        task.state.operation = Operation(toolkit=stage)
        container_toolkit.apply(task)
        return task


def test_a_converged_node_costs_one_call():
    machine = Machine()
    assert (machine.play().report.summary, machine.is_open) == (["toolkit hardened"], False)
    again = machine.play()
    assert (again.runner.called, again.report.changed) == ([install.survey], False)


def test_a_dry_run_shows_the_edit_and_the_packages_and_makes_neither():
    machine = Machine(installed=False)
    report = machine.play(check_mode=True).report
    assert [it["before_header"].rpartition("/")[2] for it in report.diff] == ["config.toml", "packages"]
    assert (report.changed, machine.text, machine.installed) == (True, OPEN, False)


def test_the_comments_that_the_package_drops_are_put_back():
    machine = Machine(installed=False)
    machine.play()
    assert ("# The admin's." in machine.text, machine.is_open) == (True, False)


def test_a_pod_that_needs_the_variable_is_a_refusal_unless_the_admin_opts_out():
    machine = Machine(needed_by=JOB)
    with pytest.raises(GpunodeError, match="would restart without their GPUs: ml/train/main"):
        machine.play()
    assert machine.text == OPEN
    machine.play(**{OPT_OUT: True})
    assert machine.is_open


def test_a_migration_postpones_the_hardening_and_cancels_it_to_go_back():
    machine = Machine(needed_by=JOB)
    machine.play("keep")
    assert (machine.is_open, machine.later) == (True, None)
    assert "ml/train/main" in machine.play("close").report.warnings[0]
    assert (machine.later.open_config, machine.is_open) == (machine.text, True)
    assert tomllib.loads(machine.later.closed_config)[VARIABLE_KEY] is False
    for stage in ("keep", None):
        machine.play(stage)
        assert machine.later is not None
    machine.play("reopen")
    assert (machine.is_open, machine.later) == (True, None)
