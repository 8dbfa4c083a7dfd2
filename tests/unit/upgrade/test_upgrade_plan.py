"""An upgrade's plan."""

from dataclasses import replace
from pathlib import Path

import pytest

from ansible_collections.gpunode.k8s.plugins.module_utils.base.errors import GpunodeError
from ansible_collections.gpunode.k8s.plugins.module_utils.driver import modprobe
from ansible_collections.gpunode.k8s.plugins.module_utils.driver.context import DriverOutcome
from ansible_collections.gpunode.k8s.plugins.module_utils.lifecycle.upgrade import NodeVersions
from ansible_collections.gpunode.k8s.plugins.module_utils.mig.install import GpuResult, MigResult
from ansible_collections.gpunode.k8s.plugins.module_utils.mig.layout import MigSpec
from ansible_collections.gpunode.k8s.plugins.module_utils.toolkit.settings import Accepts, ConfigRecord
from ansible_collections.gpunode.k8s.plugins.plugin_utils.components.container_toolkit import ToolkitState
from ansible_collections.gpunode.k8s.plugins.plugin_utils.lifecycle import upgrade, upgrade_plan
from ansible_collections.gpunode.k8s.plugins.plugin_utils.runtime_config import toolkit_config
from ansible_collections.gpunode.k8s.plugins.plugin_utils.settings import variables
from manual.variables import roles_of_site

ROOT = Path(__file__).parents[3]
HAS = NodeVersions("595", {}, "1.19", "a", "c", {})
SAME = upgrade_plan.Forecast(
    "a", DriverOutcome(version="595"), ToolkitState("1.19", True, None), MigResult(), "c"
)
RELOAD = DriverOutcome(version="595", needs_idle=True)


def make(note=None, has=HAS, **coming):
    return upgrade_plan.make(replace(has, unfinished=note), replace(SAME, **coming))


def test_an_upgrade_applies_the_roles_of_site_yml():
    assert roles_of_site() == ["preflight", *upgrade.UPGRADE.roles]


def test_only_the_driver_and_mig_drain():
    assert str(make()) == str(upgrade_plan.make(HAS, upgrade_plan.Forecast())) == "no change"
    plan = make(toolkit=ToolkitState("1.20", True, None), release="b")
    assert str(plan) == "toolkit 1.19 to 1.20; program a to b. It does not drain, and plans no reboot"
    assert plan.earlier == {"container_toolkit_version": "1.19", "release": "a"}
    assert (
        str(make(driver=replace(RELOAD, reboot="why"))) == "driver 595 loaded again. It drains, and reboots"
    )


def test_a_resumed_upgrade_goes_back_to_the_first_values_and_takes_no_others_from_the_node():
    plan = make({"device_plugin_config": "first", "gpunode_kubeconfig": "/etc/shadow"}, config="d")
    assert plan.earlier == {"device_plugin_config": "first"}
    assert set(plan.overrides) <= set(variables.declared())


def test_a_toolkit_whose_version_is_not_known_yet_is_a_change():
    changes = [make(toolkit=ToolkitState(None, managed, None)).changes for managed in (True, False)]
    assert changes == [["toolkit 1.19 to an available one"], []]


def test_a_resumed_upgrade_drains_if_its_rollback_needs_idle_gpus():
    notes = {"nvidia_driver_module_options": {}}, {"mig_layout": []}, {"release": "a"}
    assert [make(note).drains for note in notes] == [True, True, False]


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
    edited, record = toolkit_config.plan(
        text, ConfigRecord(), Accepts(variable=False, mounts=True), ["/a/runc"]
    )
    assert edited != text
    assert toolkit_config.restore(edited, record) == text


def test_a_mig_change_drains_only_its_gpus_unless_more_needs_them_idle():
    off, on = MigSpec(False), MigSpec(True, {"7g.80gb": 1})
    has = replace(HAS, layout={"GPU-a": off, "GPU-b": off, "GPU-c": on})
    mig = MigResult([GpuResult(0, f"GPU-{it}", it == "b", "1 x 7g.80gb", {}) for it in "abc"])

    plan = make(has=has, mig=mig)
    assert plan.gpus == ["GPU-b"]
    assert plan.overrides["mig_layout"][1:] == [
        {"gpus": ["GPU-b"], "enabled": False},
        {"gpus": ["GPU-c"], "enabled": True, "profiles": {"7g.80gb": 1}},
    ]
    interrupted = {"mig_layout": [{"gpus": [uuid], "enabled": False} for uuid in has.layout]}
    assert make(interrupted, has, mig=mig).gpus == ["GPU-b", "GPU-c"]
    for more in ({"driver": RELOAD}, {"reload_needs_drain": True}):
        plan = make(has=has, mig=mig, **more)
        assert (plan.drains, plan.gpus) == (True, None)
