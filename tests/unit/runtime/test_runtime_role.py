"""What the role container_runtime asks of a runtime, what it records, and what its trial notices."""

import base64
import json
from types import SimpleNamespace

import pytest
from unit.tasks import make_task

from ansible_collections.gpunode.k8s.plugins.module_utils.base.errors import GpunodeError
from ansible_collections.gpunode.k8s.plugins.module_utils.host.changes import Changes
from ansible_collections.gpunode.k8s.plugins.module_utils.plugin_config.model import Config
from ansible_collections.gpunode.k8s.plugins.module_utils.runtime import record
from ansible_collections.gpunode.k8s.plugins.module_utils.runtime.discovery import Runtime
from ansible_collections.gpunode.k8s.plugins.module_utils.runtime.record import RuntimeRecord
from ansible_collections.gpunode.k8s.plugins.plugin_utils.components import container_runtime
from ansible_collections.gpunode.k8s.plugins.plugin_utils.framework.batch import Batch
from ansible_collections.gpunode.k8s.plugins.plugin_utils.framework.host_state import HostState, Trial
from ansible_collections.gpunode.k8s.plugins.plugin_utils.runtime_config.contract import RuntimeState
from ansible_collections.gpunode.k8s.plugins.plugin_utils.settings import variables

NO_CDI, OPEN = {"gpunode_cdi_enabled": False}, {"container_toolkit_accept_visible_devices": True}
DEFAULT = "container_runtime_nvidia_default"
FACTS = {
    "runtime": Runtime("containerd", None, "containerd", None, None),
    "toolkit_runtime": "/usr/bin/x",
    "system": SimpleNamespace(installable=True),
    "kubelet": None,
    **dict.fromkeys(("toolkit_open", "toolkit_unsafe", "nri_installed"), False),
    **dict.fromkeys(("nvidia_default", "nvidia_default_relied_on"), False),
}
RELIED_ON = {"nvidia_default": True, "nvidia_default_relied_on": True}
BOTH_ROLES = {"ansible_play_role_names": ["container_toolkit", "container_runtime"]}
PLAYED, IS_OPEN = {**NO_CDI, **BOTH_ROLES}, {"toolkit_open": True}
LEFT_OPEN, CLOSED = (SimpleNamespace(accepts=SimpleNamespace(variable=it)) for it in (True, False))


@pytest.fixture
def role(monkeypatch):
    """Runs the role. The result has what the backend was asked for, what was recorded, and the task."""

    def run(given=(), facts=(), toolkit=None, tried=None, edited=(), mode="real", class_settled=True):
        seen = SimpleNamespace(recorded=[], classes=[])

        def converge(wanted):
            seen.wanted = wanted
            return RuntimeState(True, False, "", "runc", [], [], edited=list(edited))

        def save(changes, due):
            seen.recorded.append(due.nvidia_default)
            changes.report.changed = True

        known = SimpleNamespace(**{**FACTS, **dict(facts)})
        stand_ins = {
            record.read: lambda *_: (None, RuntimeRecord([], [], known.nvidia_default), False),
            record.save: save,
        }
        task = seen.task = make_task(
            dict(given), facts=known, check_mode=mode == "check", stand_ins=stand_ins
        )
        task.state.outcomes = {"container_toolkit": toolkit} if toolkit else {}
        task.state.trials = {"container_toolkit": Trial(tried, task.report, [], [], True)} if tried else {}
        monkeypatch.setattr(container_runtime, "backend_for", lambda *_: SimpleNamespace(converge=converge))
        monkeypatch.setattr(container_runtime, "settle_class", lambda _, needed: seen.classes.append(needed))
        monkeypatch.setattr(container_runtime, "class_is_settled", lambda *_: class_settled)
        if mode == "trial":
            batch = Batch(task.channel)
            seen.task = task.dry_run(batch)
            batch.run({"container_runtime": lambda: container_runtime.apply(seen.task)})
        else:
            container_runtime.apply(task)
        return seen

    return run


@pytest.mark.parametrize(
    ("given", "facts", "toolkit", "default", "records"),
    [
        ({}, {}, None, False, []),
        (NO_CDI, {}, None, True, [True]),
        ({**NO_CDI, DEFAULT: False}, RELIED_ON, None, False, [False]),
        (NO_CDI, IS_OPEN, None, False, []),
        ({}, RELIED_ON, None, True, []),
        (OPEN, RELIED_ON, None, False, [False]),
        ({}, {"nvidia_default": True}, None, False, [False]),
        (PLAYED, IS_OPEN, CLOSED, True, [True]),
        (PLAYED, IS_OPEN, LEFT_OPEN, False, []),
        (PLAYED, {**IS_OPEN, **RELIED_ON}, LEFT_OPEN, True, []),
    ],
)
def test_nvidia_is_the_default_while_pods_need_the_hardened_toolkit(
    role, given, facts, toolkit, default, records
):
    seen = role(given, facts, toolkit)
    assert (seen.wanted.nvidia_default, seen.recorded) == (default, records)


@pytest.mark.parametrize(
    ("mode", "tried", "default"),
    [("check", CLOSED, True), ("trial", CLOSED, True), ("check", LEFT_OPEN, False), ("real", CLOSED, False)],
)
def test_only_a_dry_run_goes_by_the_toolkits_trial(role, mode, tried, default):
    assert role(PLAYED, IS_OPEN, tried=tried, mode=mode).wanted.nvidia_default == default


@pytest.mark.parametrize(("given", "implied"), [(NO_CDI, True), ({**NO_CDI, DEFAULT: True}, False)])
def test_the_planner_is_told_that_nobody_asked_for_the_default(role, given, implied):
    assert role(given).wanted.default_is_implied == implied


def test_an_open_toolkit_gets_neither_the_handler_nor_its_class(role):
    seen = role(facts=IS_OPEN)
    assert (seen.wanted.nvidia_runtime, seen.classes) == (None, [])
    assert seen.task.report.warnings[0].endswith("RuntimeClass are not added.")


@pytest.mark.parametrize(
    ("given", "needed"),
    [({}, True), ({"gpunode_nri_enabled": True}, False), ({"container_runtime_nvidia_handler": "no"}, False)],
)
def test_the_class_is_needed_unless_nri_or_a_variable_says_otherwise(role, given, needed):
    assert role(given).classes == [needed]


def test_a_converged_trial_is_one_trip(role):
    seen = role(BOTH_ROLES, mode="trial")
    assert (seen.task.report.changed, len(seen.task.runner.requests), seen.classes) == (False, 1, [])


@pytest.mark.parametrize("undone", [{"edited": ["/etc/containerd/config.toml"]}, {"class_settled": False}])
def test_a_trial_notices_what_only_the_record_or_the_cluster_lacks(role, undone):
    seen = role(BOTH_ROLES, mode="trial", **undone)
    assert (seen.task.report.changed, seen.classes) == (True, [])


def test_a_record_that_a_killed_run_left_half_made_is_finished(tmp_path, monkeypatch):
    def changes():
        return Changes("container_runtime", False, tmp_path / "state.json")

    monkeypatch.setattr(record, "DEFAULT_HANDLER", tmp_path / "default.json")
    monkeypatch.setattr(record.reading, "read", lambda *_, **__: None)
    changes().own("files", [str(tmp_path / "default.json")])
    for due in (RuntimeRecord(["/a"], ["/b"], True), RuntimeRecord([], [], False)):
        assert not record.read(changes(), None, True)[1].covers(due)
        record.save(changes(), due)
        assert record.read(changes(), None, True)[1].covers(due)


def test_why_the_class_is_kept_is_said_although_other_hosts_skip_the_role():
    hosts = ["first", "skipping", "last"]
    first, last = (make_task({"ansible_play_batch": hosts}, host=it) for it in ("first", "last"))
    last.runner.task_id, facts = first.id, SimpleNamespace(gpu_node=True)
    converged = {"container_runtime": Trial(None, first.report, [], [], True)}
    HostState(facts, trials=converged, tried_with={}).save("skipping")
    HostState(facts, trials=converged).save("last")
    with container_runtime.run_memory.entry("runtime class", first.id) as told:
        told["why"] = {"server": "It is kept."}
    assert [container_runtime._closing_words(it) for it in (first, last)] == [[], ["It is kept."]]


def test_an_open_toolkit_without_cdi_needs_a_choice():
    with pytest.raises(GpunodeError, match=f"Set {DEFAULT}"):
        variables.check_values({**NO_CDI, **OPEN}, variables.declared())


@pytest.mark.parametrize(
    ("strategy", "answer", "existing", "relied_on"),
    [
        ("volume-mounts", b"", "", True),
        ("cdi-cri", b"/var/run/nvidia-container-devices/GPU-0", "kubepods/pod1-2", True),
        ("cdi-cri", b"/var/run/nvidia-container-devices/GPU-0", "kubepods/pod3-4", False),
        ("cdi-cri", b"k8s.device-plugin.nvidia.com/gpu=GPU-0", "kubepods/pod1-2", False),
    ],
)
def test_pods_from_before_cdi_rely_on_it(tmp_path, monkeypatch, strategy, answer, existing, relied_on):
    entry = {"PodUID": "1-2", "AllocResp": base64.b64encode(answer).decode()}
    (tmp_path / "checkpoint").write_text(json.dumps({"Data": {"PodDeviceEntries": [entry]}}))
    monkeypatch.setattr(record, "CHECKPOINT", tmp_path / "checkpoint")
    monkeypatch.setattr(record, "DEFAULT_HANDLER", tmp_path / "record")
    monkeypatch.setattr(record, "installed_config", lambda: Config(list_strategies=(strategy,)))
    monkeypatch.setattr(record.allocations, "pod_cgroups", lambda: existing)
    assert not record.default_is_relied_on()
    (tmp_path / "record").touch()
    assert record.default_is_relied_on() == relied_on
