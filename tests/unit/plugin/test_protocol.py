"""The committed protocol code, against its source and against the kubelet's field numbers."""

from pathlib import Path

import pytest
from grpc_tools import protoc

from gpunode.deviceplugin import deviceplugin_pb2 as api
from gpunode.kubelet import podresources_pb2 as pods_api

ROOT = Path(api.__file__).parents[2]


@pytest.mark.parametrize(
    ("package", "proto"), [("deviceplugin", "deviceplugin"), ("kubelet", "podresources")]
)
def test_the_generated_files_match_the_proto(tmp_path, package, proto):
    outputs = [f"--python_out={tmp_path}", f"--pyi_out={tmp_path}"]

    assert protoc.main(["protoc", f"-I{ROOT}", *outputs, f"{ROOT}/gpunode/{package}/{proto}.proto"]) == 0

    for name in (f"{proto}_pb2.py", f"{proto}_pb2.pyi"):
        assert (ROOT / "gpunode" / package / name).read_text() == (
            tmp_path / "gpunode" / package / name
        ).read_text()


# The fake kubelet shares our definitions, so it would not notice a wrong number.
@pytest.mark.parametrize(
    ("message", "wire"),
    [
        (
            api.RegisterRequest(version="v", endpoint="e", resource_name="r", options={}),
            "0a0176 120165 1a0172 2200",
        ),
        (api.DevicePluginOptions(get_preferred_allocation_available=True), "1001"),
        (
            api.ListAndWatchResponse(
                devices=[{"ID": "i", "health": "h", "topology": {"nodes": [{"ID": 1}]}}]
            ),
            "0a0c 0a0169 120168 1a04 0a02 0801",
        ),
        (
            api.PreferredAllocationRequest(
                container_requests=[
                    {"available_deviceIDs": ["a"], "must_include_deviceIDs": ["m"], "allocation_size": 2}
                ]
            ),
            "0a08 0a0161 12016d 1802",
        ),
        (api.PreferredAllocationResponse(container_responses=[{"deviceIDs": ["i"]}]), "0a03 0a0169"),
        (
            api.ContainerAllocateResponse(
                mounts=[{"container_path": "c", "host_path": "h", "read_only": True}],
                devices=[{"container_path": "c", "host_path": "h", "permissions": "p"}],
            ),
            "1208 0a0163 120168 1801 1a09 0a0163 120168 1a0170",
        ),
        (api.AllocateRequest(container_requests=[{"devices_ids": ["i"]}]), "0a03 0a0169"),
        (
            api.AllocateResponse(
                container_responses=[
                    {"envs": {"k": "v"}, "annotations": {"k": "v"}, "cdi_devices": [{"name": "n"}]}
                ]
            ),
            "0a15 0a060a016b120176 22060a016b120176 2a030a016e",
        ),
    ],
)
def test_the_wire_format(message, wire):
    assert message.SerializeToString() == bytes.fromhex(wire)


def test_reads_a_list_of_pods_past_the_fields_that_it_leaves_out():
    devices = "0a0172 120169 1a04 0a02 0801"  # With a topology.
    container = f"0a0163 120c {devices} 1a020203"  # With CPUs.
    wire = bytes.fromhex(f"0a1d 0a0170 12016e 1a15 {container}")

    (pod,) = pods_api.ListPodResourcesResponse.FromString(wire).pod_resources

    (container,) = pod.containers
    (devices,) = container.devices
    assert (pod.name, pod.namespace, container.name) == ("p", "n", "c")
    assert (devices.resource_name, devices.device_ids) == ("r", ["i"])
