"""An upgrade's plan."""

from pathlib import Path

import pytest
import yaml

from ansible_collections.gpunode.k8s.plugins.module_utils.base.errors import GpunodeError
from ansible_collections.gpunode.k8s.plugins.module_utils.driver import modprobe
from ansible_collections.gpunode.k8s.plugins.module_utils.toolkit.settings import Accepts, ConfigRecord
from ansible_collections.gpunode.k8s.plugins.plugin_utils.lifecycle import upgrade_plan
from ansible_collections.gpunode.k8s.plugins.plugin_utils.runtime_config.toolkit import planner
from ansible_collections.gpunode.k8s.plugins.plugin_utils.settings import variables

ROOT = Path(__file__).parents[3]
HAS = {"driver": "595", "module_options": {}, "toolkit": "1.19", "release": "a", "config": "c", "layout": {}}
SAME = {
    "driver": {"version": "595"},
    "toolkit": {"version": "1.19", "managed": True},
    "mig": {},
    "program": {"release": "a"},
    "config": {"text": "c"},
}


def test_an_upgrade_applies_the_roles_of_site_yml():
    (play,) = yaml.safe_load((ROOT / "playbooks/site.yml").read_text())
    ours = yaml.safe_load((ROOT / "roles/upgrade/vars/main.yml").read_text())["__upgrade_roles"]
    assert [it["role"].removeprefix("gpunode.k8s.") for it in play["roles"]] == ["preflight", *ours]


def test_only_the_driver_and_mig_drain():
    assert upgrade_plan.summary(upgrade_plan.make(HAS, None, SAME)) == "no change"
    plan = upgrade_plan.make(
        HAS, None, {**SAME, "toolkit": {"version": "1.20", "managed": True}, "program": {"release": "b"}}
    )
    assert (
        upgrade_plan.summary(plan)
        == "toolkit 1.19 to 1.20; program a to b. It does not drain, and plans no reboot"
    )
    assert plan.earlier == {"container_toolkit_version": "1.19", "release": "a"}
    plan = upgrade_plan.make(
        HAS, None, {**SAME, "driver": {"version": "595", "needs_idle": True, "reboot": "why"}}
    )
    assert upgrade_plan.summary(plan) == "driver 595 loaded again. It drains, and reboots"


def test_a_resumed_upgrade_goes_back_to_the_first_values_and_takes_no_others_from_the_node():
    note = {"device_plugin_config": "first", "gpunode_kubeconfig": "/etc/shadow"}
    plan = upgrade_plan.make(HAS, note, {**SAME, "config": {"text": "d"}})
    assert plan.earlier == {"device_plugin_config": "first"}
    assert set(upgrade_plan.overrides(plan.earlier)) <= set(variables.declared())


def test_a_toolkit_whose_version_is_not_known_yet_is_a_change():
    changes = [
        upgrade_plan.make(HAS, None, {**SAME, "toolkit": {"version": None, "managed": managed}}).changes
        for managed in (True, False)
    ]
    assert changes == [["toolkit 1.19 to one on offer"], []]


def test_a_resumed_upgrade_drains_if_its_way_back_needs_idle_gpus():
    notes = {"nvidia_driver_module_options": {}}, {"mig_layout": []}, {"release": "a"}
    assert [upgrade_plan.make(HAS, note, SAME).drains for note in notes] == [True, True, False]


@pytest.mark.parametrize("batches", [[], [0], ["half"], ["1.5"]])
def test_bad_batches_are_refused(batches):
    with pytest.raises(GpunodeError, match="upgrade_batches"):
        variables.check_values({"upgrade_batches": batches}, variables.declared())


@pytest.mark.parametrize("renamed", [False, True])
def test_module_options_are_read_back(renamed):
    options = {"nvidia": {"A": "1", "B": "x=1; y=2"}, "nvidia-uvm": {"C": "0"}}
    assert modprobe.read_options(modprobe.options_text(options, renamed)) == options


@pytest.mark.parametrize("text", ["", "# Mine.\naccept-nvidia-visible-devices-as-volume-mounts = false\n"])
def test_the_toolkits_config_is_restored(text):
    edited, record = planner.plan(text, ConfigRecord(), Accepts(variable=False, mounts=True), ["/a/runc"])
    assert edited != text
    assert planner.restore(edited, record) == text


def test_a_mig_change_drains_only_its_gpus_unless_more_needs_them_idle():
    off, cut = {"enabled": False, "profiles": {}}, {"enabled": True, "profiles": {"7g.80gb": 1}}
    has = {**HAS, "layout": {"GPU-a": off, "GPU-b": off, "GPU-c": cut}}
    gpus = [{"index": 0, "uuid": f"GPU-{it}", "changed": it == "b", "layout": "1 x 7g.80gb"} for it in "abc"]
    trials = {**SAME, "mig": {"gpus": gpus}}

    assert upgrade_plan.make(has, None, trials).gpus == ["GPU-b"]
    interrupted = {"mig_layout": [{"gpus": [uuid], "enabled": False} for uuid in has["layout"]]}
    assert upgrade_plan.make(has, interrupted, trials).gpus == ["GPU-b", "GPU-c"]
    for more in ({"driver": {"version": "595", "needs_idle": True}}, {"reload": {"needs_drain": True}}):
        plan = upgrade_plan.make(has, None, {**trials, **more})
        assert (plan.drains, plan.gpus) == (True, None)
