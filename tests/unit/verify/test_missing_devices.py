"""Which running containers lack the GPUs that the kubelet gave them."""

import json

import pytest

from ansible_collections.gpunode.k8s.plugins.module_utils.cri.containers import Container
from ansible_collections.gpunode.k8s.plugins.module_utils.lifecycle.verify import containers

PRIVILEGED = {"process": {"capabilities": {"bounding": ["CAP_SYS_ADMIN"]}}}
CUDA = "1 2 0:1 / /usr/lib64/libcuda.so.1 ro\n"


@pytest.mark.parametrize(
    ("name", "spec", "nodes", "mounts", "lacks"),
    [
        ("main", {}, ["nvidia2", "nvidia5"], "", False),
        ("main", {}, [], "", True),
        ("main", {}, ["nvidia2", "nvidia3"], "", True),
        ("sidecar", {}, [], "", False),
        ("main", {}, None, "", False),
        ("main", {"linux": {"devices": [{"path": "/dev/nvidia2"}, {"path": "/dev/nvidia5"}]}}, [], "", False),
        ("main", PRIVILEGED, ["nvidia2", "nvidia5"], "", True),
        ("main", PRIVILEGED, ["nvidia2", "nvidia5"], CUDA, False),
    ],
)
def test_a_container_needs_each_of_its_own_gpus(tmp_path, monkeypatch, name, spec, nodes, mounts, lacks):
    """`nodes` is None for one that has just ended. An absolute PID stands for its directory in /proc."""
    process, checkpoint = tmp_path / "42", tmp_path / "checkpoint"
    if nodes is not None:
        (process / "root/dev").mkdir(parents=True)
        (process / "mountinfo").write_text(mounts)
        for node in nodes:
            (process / "root/dev" / node).touch()
    held = {"nvidia.com/gpu": ["GPU-a::3", "MIG-b"], "example.com/nic": ["GPU-c"]}
    entries = [
        {"PodUID": "u", "ContainerName": "main", "ResourceName": resource, "DeviceIDs": {"0": ids}}
        for resource, ids in held.items()
    ]
    checkpoint.write_text(json.dumps({"Data": {"PodDeviceEntries": entries}}))
    monkeypatch.setattr(containers, "running", lambda _: [Container(f"ml/job/{name}", process, spec, "u")])

    found = containers.problems("socket", {"GPU-a": 2, "MIG-b": 5, "GPU-c": 7}, checkpoint)

    assert ["gave them: ml/job/main." in it for it in found] == [True] * lacks
