"""Whether a spec gives a device its own nodes, and no other device's."""

import json
from dataclasses import replace

import pytest

from gpunode.module_utils.cdi.coverage import gaps, missing_paths, plugin_devices
from gpunode.module_utils.cdi.schema import encode
from gpunode.module_utils.gpu.inventory import Device, Gpu, MigDevice

GPU = Gpu(0, "GPU-a", "A100", 1, "0000:17:00.0", None, None, None, None)
MIG = MigDevice(0, "MIG-a", "1g.5gb", 7, 0, 4864, 14, 1, 1, cap_minors=(201, 202))
WHOLE, PART = Device(GPU), Device(GPU, MIG)
CAP = "/dev/nvidia-caps/nvidia-cap"


def write(folder, own, common=(), cls="gpu"):
    def edits(paths):
        return {"deviceNodes": [{"path": "/dev/any", "hostPath": path} for path in paths]}

    spec = {
        "cdiVersion": "0.5.0",
        "kind": f"k8s.device-plugin.nvidia.com/{cls}",
        "devices": [{"name": "x", "containerEdits": edits(own)}],
        "containerEdits": edits(common),
    }
    (folder / "spec.json").write_text(json.dumps(spec))
    return plugin_devices([folder])


@pytest.mark.parametrize(
    ("device", "own"),
    [
        (WHOLE, ["/dev/nvidia1", "/dev/dri/card3", "/dev/nvidia-uvm"]),
        (WHOLE, ["/run/nvidia/driver/dev/nvidia1"]),
        (PART, ["/dev/nvidia1", f"{CAP}201", f"{CAP}202"]),
    ],
)
def test_a_spec_with_just_its_nodes_has_no_gap(tmp_path, device, own):
    assert gaps({"x": device}, write(tmp_path, own, ["/dev/nvidiactl"])) == {}


@pytest.mark.parametrize(
    ("device", "own", "common", "reason"),
    [
        (WHOLE, ["/dev/nvidia10"], [], "lacks /dev/nvidia1,"),
        (WHOLE, ["/dev/nvidia1", "/dev/nvidia0"], [], "also gives /dev/nvidia0"),
        (WHOLE, ["/dev/nvidia1"], ["/dev/nvidia0"], "also gives /dev/nvidia0"),
        (WHOLE, ["/dev/nvidia1", f"{CAP}201"], [], f"also gives {CAP}201"),
        (PART, ["/dev/nvidia1", f"{CAP}201"], [], f"lacks {CAP}202"),
        (PART, ["/dev/nvidia1", f"{CAP}201", f"{CAP}202", f"{CAP}203"], [], f"also gives {CAP}203"),
        (
            PART._replace(mig=replace(MIG, cap_minors=None)),
            ["/dev/nvidia1"],
            [],
            "mig-minors does not list it",
        ),
    ],
)
def test_a_missing_or_a_foreign_node_is_a_gap(tmp_path, device, own, common, reason):
    assert reason in gaps({"x": device}, write(tmp_path, own, common))[device.uuid]


def test_an_undefined_name_is_a_gap():
    assert "defines k8s.device-plugin.nvidia.com/gpu=0:0" in gaps({"0:0": PART}, {})["MIG-a"]


@pytest.mark.parametrize(
    ("kind", "names"),
    [("nvidia.com/gpu", {"k8s.device-plugin.nvidia.com/gpu=x"}), ("k8s.device-plugin.nvidia.com/gpu", set())],
)
def test_a_spec_of_our_own_is_passed_over_unless_it_has_the_plugins_kind(tmp_path, kind, names):
    device = {"name": "x", "containerEdits": {"deviceNodes": [{"path": "/dev/nvidia1"}]}}
    spec = {"cdiVersion": "0.5.0", "kind": kind, "devices": [device]}
    (tmp_path / "nvidia.yaml").write_text(encode(spec, "nvidia.yaml"))

    assert set(write(tmp_path, ["/dev/nvidia1"])) == names


def test_a_class_that_names_a_vanished_node_is_found(tmp_path):
    write(tmp_path, ["/dev/null", str(tmp_path / "gdrdrv")], cls="gdrcopy")

    assert missing_paths([tmp_path]) == [str(tmp_path / "gdrdrv")]
