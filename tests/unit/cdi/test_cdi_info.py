"""The module cdi_info, and which pods keep the specs from being removed."""

import base64
import json

import pytest

from ansible_collections.gpunode.k8s.plugins.module_utils.base.errors import GpunodeError
from ansible_collections.gpunode.k8s.plugins.module_utils.cdi import staleness
from ansible_collections.gpunode.k8s.plugins.module_utils.kubelet.allocations import allocated_pods
from gpunode.deviceplugin import deviceplugin_pb2 as api


def write(path, *names, kind="nvidia.com/gpu", **edits):
    devices = [{"name": name, "containerEdits": edits or {"env": ["A=b"]}} for name in names]
    path.parent.mkdir(exist_ok=True)
    path.write_text("# YAML\n" + json.dumps({"cdiVersion": "0.5.0", "kind": kind, "devices": devices}))


def test_it_reports_and_queries_two_folders(boot, ad_hoc, tmp_path):
    etc, run = tmp_path / "etc", tmp_path / "run"
    write(etc / "old.yaml", "gpu0", "MIG-gone", "all", deviceNodes=[{"path": "/dev/null", "major": 511}])
    write(run / "new.yaml", "all", hooks=[{"hookName": "createContainer", "path": "/bin/sh"}])
    for name in ("a", "b"):
        write(run / f"{name}.yaml", "port", kind="example.com/nic")
    (run / "bad.json").write_text("{}")
    arguments = {"spec_dirs": [str(etc), str(run)], "query": "specs[?hooks].path"}

    result, _ = ad_hoc(boot("rtx"), "cdi_info", arguments, "--check")

    assert (result["failed"], result["changed"], result["result"]) == (False, False, [f"{run}/new.yaml"])
    assert [it["name"].partition("=")[2] for it in result["devices"]] == ["MIG-gone", "all", "gpu0"]
    assert result["conflicts"] == [
        {"name": "example.com/nic=port", "paths": [f"{run}/a.yaml", f"{run}/b.yaml"]}
    ]
    assert result["invalid"] == [
        {"path": f"{run}/bad.json", "reason": "The CDI spec is not valid: spec has no cdiVersion."}
    ]
    assert result["overrides"] == [
        {"name": "nvidia.com/gpu=all", "path": f"{run}/new.yaml", "overridden": [f"{etc}/old.yaml"]}
    ]
    (stale,) = result["stale"]
    numbers, nodes, gone = stale["reasons"]
    assert (stale["path"], numbers) == (f"{etc}/old.yaml", "/dev/null is the device 1:3, and not 511:0")
    assert nodes.startswith("for gpu0 it lacks /dev/nvidia")
    assert gone == "for MIG-gone NVML lists no device"


def test_a_relative_folder_is_refused(tmp_path):
    with pytest.raises(GpunodeError, match="absolute"):
        staleness.report([tmp_path.relative_to("/")])


def test_a_pod_holds_the_specs_under_either_cdi_strategy(tmp_path):
    name = "k8s.device-plugin.nvidia.com/gpu=0"
    answers = {
        "cri": api.ContainerAllocateResponse(cdi_devices=[api.CDIDevice(name=name)]),
        "annotations": api.ContainerAllocateResponse(annotations={"cdi.k8s.io/x": name}),
        "legacy": api.ContainerAllocateResponse(envs={"NVIDIA_VISIBLE_DEVICES": "0"}),
        "another vendor": api.ContainerAllocateResponse(
            cdi_devices=[api.CDIDevice(name="example.com/nic=0")]
        ),
    }
    entries = [
        {"PodUID": uid, "AllocResp": base64.b64encode(answer.SerializeToString()).decode()}
        for uid, answer in answers.items()
    ]
    checkpoint = tmp_path / "checkpoint"
    assert allocated_pods(checkpoint, "k8s.device-plugin.nvidia.com/") == set()

    checkpoint.write_text(json.dumps({"Data": {"PodDeviceEntries": entries}}))
    assert allocated_pods(checkpoint, "k8s.device-plugin.nvidia.com/") == {"cri", "annotations"}

    checkpoint.write_text("{")
    with pytest.raises(GpunodeError, match="unknown which pods"):
        allocated_pods(checkpoint, "k8s.device-plugin.nvidia.com/")
