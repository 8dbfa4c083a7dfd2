"""Verification of a node on which pods hold GPUs by annotation."""

import json
from types import SimpleNamespace

import pytest
from unit.nri import specs
from unit.verify.test_verdict import GPU, SLICE, expected

from ansible_collections.gpunode.k8s.plugins.module_utils.cdi import registry
from ansible_collections.gpunode.k8s.plugins.module_utils.cri.containers import Container
from ansible_collections.gpunode.k8s.plugins.module_utils.kubelet import plugin_status
from ansible_collections.gpunode.k8s.plugins.module_utils.lifecycle.verify import (
    containers as container_checks,
)
from ansible_collections.gpunode.k8s.plugins.plugin_utils.kube import capacity


def test_the_kubelet_has_to_lack_a_reserved_gpu_and_the_verdict_names_it():
    found, counts = expected(reserved={GPU: [f"GPU-1::{n}" for n in range(4)], SLICE: ["MIG-0"]})

    assert found.healthy == {GPU: [f"GPU-0::{n}" for n in range(4)], SLICE: ["MIG-1"]}
    assert (found.annotated, found.faults, counts[GPU]) == (["1", "2:0"], [], (8, 8))


def test_a_gpu_with_two_owners_is_named():
    held = [("GPU-0", True), ("GPU-1", False), ("MIG-1", False), ("MIG-1", False)]
    status = {"version": 1, "running": True, "config": {"error": None}, "held": [], "gpus": []}
    status["reservations"] = [{"uuid": uuid, "contested": contested} for uuid, contested in held]

    assert expected(shared=plugin_status.parse(json.dumps(status)).shared)[0].shared == ["0", "2:1"]


@pytest.mark.parametrize(("allocatable", "reserved", "right"), [(3, 1, True), (3, 0, False), (2, 1, False)])
def test_capacity_allows_for_exactly_the_reserved(allocatable, reserved, right):
    node = SimpleNamespace(name="n", ready="True", capacity={GPU: "4"}, allocatable={GPU: str(allocatable)})
    goal = capacity.Goal({GPU: capacity.Counts(4, 4)}, reserved=lambda node: {GPU: reserved})

    assert (capacity.read(node, goal).problem is None) == right


def test_a_container_that_lacks_its_annotated_gpu_is_found_without_the_nri_plugin(tmp_path):
    specs.write_specs(tmp_path)
    mounts = [{"destination": specs.LIBRARY[0], "source": specs.LIBRARY[1]}]
    served = {"linux": {"devices": [{"path": specs.NODES[0]}]}, "mounts": mounts}
    pods = {"served": served, "missed": {}, "plain": {}}
    containers = [Container(f"team/{name}/main", 1, spec, name) for name, spec in pods.items()]
    annotations = {name: {specs.KEY: f"{specs.GPU}=0"} for name in ("served", "missed")}

    found = container_checks.lacking_annotated(containers, annotations, registry.resolve([tmp_path]))

    assert list(found) == ["team/missed/main"]
