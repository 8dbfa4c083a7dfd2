"""What verification expects of the cluster, and what it then says."""

import json
from dataclasses import replace

import pytest

from ansible_collections.gpunode.k8s.plugins.module_utils.base.errors import GpunodeError
from ansible_collections.gpunode.k8s.plugins.module_utils.device_plugin import delivery
from ansible_collections.gpunode.k8s.plugins.module_utils.gpu.inventory import Gpu, Inventory, MigDevice
from ansible_collections.gpunode.k8s.plugins.module_utils.kubelet import plugin_status
from ansible_collections.gpunode.k8s.plugins.module_utils.kubelet.plugin_status import Status
from ansible_collections.gpunode.k8s.plugins.module_utils.lifecycle.verify.expectation import expect
from ansible_collections.gpunode.k8s.plugins.module_utils.plugin_config.load import from_text
from ansible_collections.gpunode.k8s.plugins.module_utils.toolkit import settings
from ansible_collections.gpunode.k8s.plugins.plugin_utils.lifecycle.verify import report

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


def row(deploy=True, runtime=None, names=(GPU,), facts=None, runtime_class=True, guarded=False, **node):
    containerd = {"name": "containerd", "version": "2.1.9", "distribution": None}
    facts = {"gpu_node": True, "runtime": containerd, "passes_cdi_devices": True, **(facts or {})}
    facts["toolkit_runtime"] = "/usr/bin/nvidia-container-runtime"
    lists = {key: [] for key in ("problems", "plugin_problems", "gpus", "quarantined", "waiting")}
    lists.update(devices=[], audit=[], checked=[], links=dict.fromkeys(("off", "lost"), "plugin"))
    usual = {
        "driver": "595",
        "nri": False,
        "plugin_running": True,
        "strategies": ["cdi-cri"],
        "toolkit_takes_mounts": False,
        "toolkit_takes_variable": True,
        "toolkit_takes_annotations": True,
    }
    resources = {name: {"capacity": 2, "allocatable": 1} for name in names}
    totals = {"capacity": 2 * len(names), "allocatable": len(names)}
    cluster = {"node": "a", "matches": True, "resources": resources, **totals}
    runtime = {"cdi": True, "nri": False, "runtimes": ["runc"], **(runtime or {})}
    label = {"deploy": deploy, "runtime_class": runtime_class}
    return report.row("a", facts, {**lists, **usual, **node}, label, runtime, cluster, False, guarded)


@pytest.mark.parametrize(
    ("given", "verdict"),
    [
        ({"quarantined": ["1"], "waiting": ["0", "2"]}, "ok, but GPU 1 quarantined and GPU 0,2 waiting"),
        ({"plugin_problems": ["off"], "plugin_running": False, "deploy": None}, "FAILED"),
        (
            {"plugin_problems": ["off"], "plugin_running": False, "deploy": False},
            "ok, but its label turns our plugin off",
        ),
        ({"deploy": False}, "ok, but its label turns our plugin off, which still runs"),
        ({"problems": ["lost"], "plugin_running": False, "deploy": False}, "FAILED"),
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
            {"facts": {"kubelet": {"joined": False}}},
            "ok, but the cluster was not checked, as the node has not joined",
        ),
        ({"runtime": {"cdi": False, "runtimes": ["nvidia"]}, "strategies": ["envvar"]}, OPTED_OUT),
        ({"strategies": ["envvar"]}, "FAILED"),
    ],
)
def test_the_verdict(given, verdict):
    assert row(**given)["verdict"] == verdict


@pytest.mark.parametrize(
    ("names", "cell"),
    [([GPU], "1/2"), ([GPU, SLICE], "1/2 gpu, 1/2 mig-1g.5gb"), ([GPU, SLICE, "x/y"], "3/6 in 3 resources")],
)
def test_the_table_stays_short(names, cell):
    assert row(names=names)["advertised"] == cell


@pytest.mark.parametrize(
    ("name", "distribution", "cell", "words"),
    [
        ("containerd", None, "containerd 1.2", "containerd"),
        ("crio", None, "CRI-O 1.2", "CRI-O"),
        ("containerd", "rke2", "containerd 1.2 (RKE2)", "the containerd of RKE2"),
    ],
)
def test_the_runtime_is_named(name, distribution, cell, words):
    runtime = {"name": name, "version": "1.2", "distribution": distribution}
    found = row(facts={"runtime": runtime}, runtime={"cdi": False}, nri=True)
    assert found["runtime"] == cell
    assert [problem.partition(" or in")[0] for problem in found["problems"]] == [
        f"NRI is off in {words}",
        f"CDI is off in {words}",
    ]


@pytest.mark.parametrize("annotations", [True, False])
def test_a_toolkit_that_reads_annotations_fails_a_node_with_crio(annotations):
    crio = {"runtime": {"name": "crio", "version": "1.34.1", "distribution": None}}
    toolkit = {"toolkit_takes_variable": False, "toolkit_takes_annotations": annotations}
    assert row(runtime={"runtimes": ["nvidia"]}, facts=crio, guarded=True, **toolkit)["failed"] == annotations
