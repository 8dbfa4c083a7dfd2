"""What verification expects of the cluster, and what it then says."""

import json
from dataclasses import replace

import pytest
from unit.verify.verified_node import KUBELET, RUNTIME, STATE, inspection

from ansible_collections.gpunode.k8s.plugins.module_utils.base.errors import GpunodeError
from ansible_collections.gpunode.k8s.plugins.module_utils.device_plugin import delivery
from ansible_collections.gpunode.k8s.plugins.module_utils.gpu.inventory import Gpu, Inventory, MigDevice
from ansible_collections.gpunode.k8s.plugins.module_utils.kubelet import plugin_status
from ansible_collections.gpunode.k8s.plugins.module_utils.kubelet.plugin_status import Status
from ansible_collections.gpunode.k8s.plugins.module_utils.lifecycle.verify import check
from ansible_collections.gpunode.k8s.plugins.module_utils.lifecycle.verify.plugin import PluginCheck, expect
from ansible_collections.gpunode.k8s.plugins.module_utils.plugin_config.load import from_text
from ansible_collections.gpunode.k8s.plugins.module_utils.toolkit import settings
from ansible_collections.gpunode.k8s.plugins.plugin_utils.kube.capacity import Reading
from ansible_collections.gpunode.k8s.plugins.plugin_utils.lifecycle.verify.verdict import ClusterView, judge

OPEN = "ok, but any pod of the nvidia class can take every GPU until"
OPTED_OUT = f"{OPEN} container_toolkit_accept_visible_devices is removed"
GPU, SLICE = "nvidia.com/gpu", "nvidia.com/mig-1g.5gb"
GPUS = [Gpu(i, f"GPU-{i}", "A100", i, f"0000:0{i}:00.0", None, None, None, "disabled") for i in range(3)]
MIGS = tuple(MigDevice(slot, f"MIG-{slot}", "1g.5gb", slot, 0, 4864, 14, 1, 1) for slot in range(2))
INVENTORY = Inventory("595", None, (*GPUS[:2], replace(GPUS[2], mig_mode="enabled", mig_devices=MIGS)))
CONFIG = from_text(
    "flags: {migStrategy: mixed}\nsharing: {timeSlicing: {resources: [{name: gpu, replicas: 4}]}}", "test"
)


def expected(**status):
    found = expect(INVENTORY, CONFIG, Status(running=True, **status))
    return found, {name: tuple(counts.values()) for name, counts in found.counts.items()}


def test_a_quarantine_lowers_allocatable_alone():
    found, counts = expected(quarantined=frozenset({"GPU-0", "GPU-2"}))
    assert counts == {GPU: (8, 4), SLICE: (2, 0)}
    assert (found.quarantined, found.faults) == (["0", "2"], [])


def test_a_gpu_that_is_held_whole_counts_once():
    found, counts = expected(held=frozenset({(GPU, "GPU-1")}))
    assert counts == {GPU: (5, 5), SLICE: (2, 2)}
    assert found.waiting == ["1"]


def test_a_fault_is_named_and_lowers_no_expectation():
    found, counts = expected(faults={"GPU-0": "XID 79", "GPU-1": "XID 79", "MIG-1": "XID 95"})
    assert counts == {GPU: (8, 8), SLICE: (2, 2)}
    assert found.faults == ["GPU 0, 1 is unhealthy: XID 79", "GPU 2:1 is unhealthy: XID 95"]


@pytest.mark.parametrize("text", ["", "[]", json.dumps({"version": 2}), json.dumps({"version": 1})])
def test_a_status_of_another_release_is_refused(text):
    with pytest.raises(GpunodeError, match=r"Run site\.yml"):
        plugin_status.parse(text)


@pytest.mark.parametrize(
    ("strategies", "cri", "handlers", "mounts", "message"),
    [
        (["cdi-cri"], False, [], False, "needs kubelet 1.29"),
        (["envvar"], True, ["runc"], False, "no nvidia handler"),
        (["envvar", "volume-mounts"], True, ["nvidia"], False, "ignores the mounts"),
        (["volume-mounts"], True, ["nvidia"], True, None),
        (["envvar", "cdi-cri"], True, [], False, None),
        (["cdi-cri", "cdi-annotations"], False, [], False, None),
    ],
)
def test_a_strategy_that_brings_no_gpus_is_found(strategies, cri, handlers, mounts, message):
    obstacle = delivery.obstacle(strategies, cri, handlers, mounts)
    assert message in obstacle if message else obstacle is None


@pytest.mark.parametrize(
    ("line", "takes"), [("{} = true\r\n", True), ("#{} = true", False), ("{} = false", False)]
)
def test_the_toolkits_switch_is_read(tmp_path, line, takes):
    (tmp_path / "config.toml").write_text(line.format("accept-nvidia-visible-devices-as-volume-mounts"))
    assert settings.accepts(tmp_path / "config.toml").mounts == takes


def row(
    deploy=True, runtime=None, names=(GPU,), facts=None, runtime_class=True, guarded=False, nri=False, **node
):
    found = inspection({"nri_installed": nri, **(facts or {})}, **node)
    resources = {name: {"capacity": 2, "allocatable": 1} for name in names}
    reading = Reading("a", 2 * len(names), len(names), True, None, resources)
    cluster = ClusterView("a", deploy, runtime_class, capacity=reading)
    return judge("a", found, replace(STATE, **(runtime or {})), cluster, guards_toolkit=guarded)


@pytest.mark.parametrize(
    ("given", "verdict"),
    [
        (
            {"remarks": ["GPU 1 quarantined", "GPU 0,2 waiting"]},
            "ok, but GPU 1 quarantined and GPU 0,2 waiting",
        ),
        ({"plugin_problems": {"off": "plugin"}, "plugin_running": False, "deploy": None}, "FAILED"),
        (
            {"plugin_problems": {"off": "plugin"}, "plugin_running": False, "deploy": False},
            "ok, but its label turns our plugin off",
        ),
        ({"deploy": False}, "ok, but its label turns our plugin off, which still runs"),
        ({"problems": {"lost": "nvml"}, "plugin_running": False, "deploy": False}, "FAILED"),
        ({"runtime": {"cdi": False}}, "FAILED"),
        ({"runtime": {"problems": ["No pod can start."]}, "deploy": False}, "FAILED"),
        ({"nri": True, "runtime": {"nri": True}}, "ok"),
        ({"nri": True, "plugin_running": False, "deploy": False}, "FAILED"),
        ({"runtime_class": False}, "ok"),
        (
            {"runtime": {"operator_handlers": ["nvidia"]}},
            "ok, but the GPU Operator's toolkit may give every GPU to any pod of the handler nvidia",
        ),
        ({"runtime": {"runtimes": ["nvidia"]}, "toolkit_takes_variable": True}, OPTED_OUT),
        (
            {
                "runtime": {"runtimes": ["nvidia"]},
                "guarded": True,
                "toolkit_closes": "these have ended: a/b/c",
            },
            f"{OPEN} these have ended: a/b/c",
        ),
        ({"runtime": {"runtimes": ["nvidia"]}, "toolkit_takes_variable": True, "guarded": True}, "FAILED"),
        ({"runtime": {"runtimes": ["nvidia"]}, "toolkit_takes_variable": False, "guarded": True}, "ok"),
        (
            {"runtime": {"runtimes": ["nvidia"]}, "toolkit_takes_variable": False, "strategies": ["envvar"]},
            "FAILED",
        ),
        (
            {"runtime": {"runtimes": ["nvidia"]}, "strategies": ["envvar"], "runtime_class": False},
            f"{OPTED_OUT} and the RuntimeClass nvidia, which its GPU pods need, is missing",
        ),
        (
            {"facts": {"kubelet": replace(KUBELET, joined=False)}},
            "ok, but the cluster was not checked, as the node has not joined",
        ),
        ({"runtime": {"cdi": False, "runtimes": ["nvidia"]}, "strategies": ["envvar"]}, OPTED_OUT),
        ({"strategies": ["envvar"]}, "FAILED"),
    ],
)
def test_the_verdict(given, verdict):
    assert row(**given).verdict == verdict


@pytest.mark.parametrize(
    ("names", "cell"),
    [([], "0/0"), ([GPU], f"{GPU} 1/2"), ([GPU, SLICE, "x/y"], f"{GPU} 1/2, {SLICE} 1/2, x/y 1/2")],
)
def test_the_table_names_the_resources(names, cell):
    assert row(names=names).advertised == cell


@pytest.mark.parametrize(
    ("name", "distribution", "cell", "words"),
    [
        ("containerd", None, "containerd 1.2", "containerd"),
        ("crio", None, "CRI-O 1.2", "CRI-O"),
        ("containerd", "rke2", "containerd 1.2 (RKE2)", "the containerd of RKE2"),
    ],
)
def test_the_runtime_is_named(name, distribution, cell, words):
    runtime = replace(RUNTIME, name=name, version="1.2", distribution=distribution)
    found = row(facts={"runtime": runtime}, runtime={"cdi": False}, nri=True)
    assert found.runtime == cell
    assert [problem.partition(" or in")[0] for problem in found.problems] == [
        f"NRI is off in {words}",
        f"CDI is off in {words}",
    ]


@pytest.mark.parametrize("annotations", [True, False])
def test_a_toolkit_that_reads_annotations_fails_a_node_with_crio(annotations):
    crio = {"runtime": replace(RUNTIME, name="crio", version="1.34.1")}
    toolkit = {"toolkit_takes_variable": False, "toolkit_takes_annotations": annotations}
    assert row(runtime={"runtimes": ["nvidia"]}, facts=crio, guarded=True, **toolkit).failed == annotations


def test_the_node_says_which_gpus_are_out_of_service():
    status = Status(running=True, quarantined=frozenset({"GPU-0"}), held=frozenset({(GPU, "GPU-1")}))
    found, plugin = (
        inspection(),
        PluginCheck({"off": "plugin"}, expect(INVENTORY, CONFIG, status), status=status),
    )
    check._note_plugin(found, INVENTORY, plugin)
    assert (found.remarks, found.waiting) == (["GPU 0 quarantined", "GPU 1 waiting"], True)
    assert list(found.health.values()) == ["quarantined", "healthy", "healthy"]
