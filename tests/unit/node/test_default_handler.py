"""When nvidia becomes the default handler although no variable says so."""

import base64
import json
from types import SimpleNamespace

import pytest

from ansible_collections.gpunode.k8s.plugins.action import node_runtime
from ansible_collections.gpunode.k8s.plugins.module_utils.base.errors import GpunodeError
from ansible_collections.gpunode.k8s.plugins.module_utils.plugin_config.model import Config
from ansible_collections.gpunode.k8s.plugins.module_utils.runtime import default_handler
from ansible_collections.gpunode.k8s.plugins.plugin_utils.runtime_config.containerd.backend import for_planner
from ansible_collections.gpunode.k8s.plugins.plugin_utils.runtime_config.contract import Outcome
from ansible_collections.gpunode.k8s.plugins.plugin_utils.settings import variables

NO_CDI, OPEN = {"gpunode_cdi_enabled": False}, {"container_toolkit_accept_visible_devices": True}
DEFAULT = "container_runtime_nvidia_default"
FACTS = {
    "runtime": {"name": "containerd"},
    "toolkit_runtime": "/usr/bin/x",
    "toolkit_open": False,
    "nri_installed": False,
}
RELIED_ON = {"nvidia_default": True, "nvidia_default_relied_on": True}
PLAYED = {**NO_CDI, "__preflight_roles": ["container_toolkit", "container_runtime"]}
LEFT_OPEN, CLOSED = ({"accepts": {"variable": it, "mounts": True}} for it in (True, False))


def run(monkeypatch, given, facts, check_mode=False):
    """What the backend is asked for, and what is recorded."""
    asked, recorded = [], []

    def ensure(action, runtime, wanted):
        asked.append(wanted)
        return Outcome(False, False, True, False, "", "runc", [], [])

    action = object.__new__(node_runtime.ActionModule)
    action._task = SimpleNamespace(check_mode=check_mode)
    action.task_vars = {**given, "ansible_facts": {"gpunode": {**FACTS, **facts}}}
    action.values_of = lambda names: {name: given[name] for name in names if name in given}
    action.on_node = lambda _, nvidia_default, **__: recorded.append(nvidia_default) or {"changed": True}
    monkeypatch.setattr(node_runtime, "_backend", lambda _: SimpleNamespace(ensure=ensure))

    action.work({"observe": False, "take_back": False})
    return asked[0], recorded


@pytest.mark.parametrize(
    ("given", "facts", "default", "records"),
    [
        ({}, {}, False, []),
        (NO_CDI, {}, True, [True]),
        ({**NO_CDI, DEFAULT: False}, RELIED_ON, False, [False]),
        (NO_CDI, {"toolkit_open": True}, False, []),
        ({}, RELIED_ON, True, []),
        (OPEN, RELIED_ON, False, [False]),
        ({}, {"nvidia_default": True}, False, [False]),
        ({**PLAYED, "__container_toolkit_state": CLOSED}, {"toolkit_open": True}, True, [True]),
        ({**PLAYED, "__container_toolkit_state": LEFT_OPEN}, {"toolkit_open": True}, False, []),
        ({**PLAYED, "__container_toolkit_state": LEFT_OPEN}, {"toolkit_open": True, **RELIED_ON}, True, []),
        ({**PLAYED, "__preflight_toolkit": CLOSED}, {"toolkit_open": True}, False, []),
    ],
)
def test_it_is_the_default_while_pods_need_the_hardened_toolkit(monkeypatch, given, facts, default, records):
    wanted, recorded = run(monkeypatch, given, facts)
    assert (wanted.default, recorded) == (default, records)


@pytest.mark.parametrize(("trial", "default"), [(CLOSED, True), (LEFT_OPEN, False)])
def test_a_dry_run_goes_by_the_toolkits_trial(monkeypatch, trial, default):
    given = {**PLAYED, "__preflight_toolkit": trial}
    assert run(monkeypatch, given, {"toolkit_open": True}, check_mode=True)[0].default == default


@pytest.mark.parametrize(("given", "implied"), [(NO_CDI, True), ({**NO_CDI, DEFAULT: True}, False)])
def test_the_planner_is_told_that_nobody_asked_for_the_default(monkeypatch, given, implied):
    assert for_planner(run(monkeypatch, given, {})[0]).default_is_implied == implied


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
    monkeypatch.setattr(default_handler, "CHECKPOINT", tmp_path / "checkpoint")
    monkeypatch.setattr(default_handler, "DEFAULT_HANDLER", tmp_path / "record")
    monkeypatch.setattr(default_handler, "installed_config", lambda: Config(list_strategies=(strategy,)))
    monkeypatch.setattr(default_handler.allocations, "pod_cgroups", lambda: existing)
    assert not default_handler.is_relied_on()
    (tmp_path / "record").touch()
    assert default_handler.is_relied_on() == relied_on
