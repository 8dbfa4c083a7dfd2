"""One GPU has one owner: the NRI plugin alone, over the files of the kubelet and the device plugin."""

import json
import os
import time
from dataclasses import replace

import pytest
from unit.nri.fake_runtime import PATIENCE, RUNNING, container, pack, pod
from unit.nri.specs import GPU, KEY, LIBRARY, MANAGEMENT, MIGS, NODES, PLUGIN, UUIDS

from ansible_collections.gpunode.k8s.plugins.module_utils.host import processes
from gpunode.module_utils.kubelet import allocations
from gpunode.module_utils.nri import reservations
from gpunode.module_utils.nri.reservations import Reservation

TAKEN = "is in use by another pod"


def stored(node, wanted):
    """The pods and UUIDs in the file, once they are as wanted."""
    deadline = time.monotonic() + PATIENCE
    while (found := {(it.pod, it.uuid) for it in reservations.read(node.state)}) != wanted:
        assert time.monotonic() < deadline, found
        time.sleep(0.01)


def allocate(node, **pods):
    entries = [
        {"PodUID": f"uid-{name}", "ContainerName": "main", "ResourceName": GPU, "DeviceIDs": {"0": [id]}}
        for name, id in pods.items()
    ]
    path = node.folder / "device-plugins" / allocations.CHECKPOINT
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps({"Data": {"PodDeviceEntries": entries}}))
    return path


def earlier(node, **fields):
    """A reservation of GPU 0 that an earlier process of the plugin stored."""
    held = Reservation("1", "team", "old", "uid-old", f"{GPU}=0", UUIDS[0], containers=("main",))
    (node.state / "nri").mkdir(parents=True)
    (node.state / reservations.FILE).write_text(reservations.render([replace(held, **fields)]))


@pytest.mark.parametrize(
    ("held", "same", "other"),
    [
        ("0", ["0", UUIDS[0], "first", "pair", "all"], "1"),
        ("2:0", [MIGS[0], "2", UUIDS[2], "slices", "all"], "2:1"),
        ("2", ["2:0", MIGS[1]], "0"),
        ("pair", ["0", UUIDS[1]], "2:0"),
    ],
)
def test_no_name_of_a_held_gpu_gives_it_to_a_second_pod_in_any_namespace(node, held, same, other):
    node.start()
    assert node.ask(f"{GPU}={held}", "kube-system").code == 0

    for name in same:
        assert TAKEN in node.ask(f"{GPU}={name}", "kube-system", by="second").reason, name
    assert TAKEN in node.ask(f"{PLUGIN}={same[0]}", by="second").reason
    assert node.ask(f"{GPU}={other}", by="second").code == 0
    assert node.ask(MANAGEMENT, "kube-system", by="monitor").cdi_devices == [MANAGEMENT]
    assert "monitor" not in (node.state / reservations.FILE).read_text()


def test_a_gpu_stays_its_pods_between_containers_and_is_free_once_the_pod_has_ended(node):
    runtime = node.start().runtime
    annotated = pod(annotations={KEY: f"{GPU}=0"})
    assert runtime.create(annotated, container("init")).code == 0
    runtime.call("StopContainer", pack((1, annotated), (2, container("init"))))

    assert TAKEN in node.ask(f"{GPU}=0", by="second").reason
    assert [runtime.create(annotated, container(id=id)).code for id in ("first", "restarted")] == [0, 0]
    runtime.call("StopPodSandbox", pack((1, annotated)))
    assert node.ask(f"{GPU}=0", by="second").code == 0
    stored(node, {("second", UUIDS[0])})


def test_a_pods_cgroup_keeps_its_gpu_through_a_restart_of_the_plugin_and_a_new_sandbox(node):
    (cgroup := node.folder / "cgroup").mkdir()
    earlier(node, cgroup=str(cgroup), boot_id=processes.boot_id())
    node.start().runtime.call("StopPodSandbox", pack((1, pod("old", annotations={KEY: f"{GPU}=0"}))))

    assert TAKEN in node.ask(f"{GPU}=0").reason
    cgroup.rmdir()
    stored(node, set())
    assert node.ask(f"{GPU}=0").code == 0


def test_after_a_reboot_a_gpu_waits_for_its_pod(node):
    earlier(node, cgroup=str(node.folder / "not-yet"), boot_id="an earlier boot")
    node.start()

    assert TAKEN in node.ask(f"{GPU}=0").reason
    assert node.ask(f"{GPU}=0", by="old").code == 0
    assert TAKEN in node.ask(f"{GPU}=0").reason


def test_what_the_kubelet_gave_out_is_only_that_pods(node):
    node.start()
    checkpoint = allocate(node, whole=UUIDS[0], sliced=f"{UUIDS[1]}::3", partition=MIGS[0])

    for name in ("0", "1", "2", "2:0"):
        assert TAKEN in node.ask(f"{GPU}={name}").reason, name
    for name, owner in {"0": "whole", "1": "sliced", "2:0": "partition", "2:1": "p"}.items():
        assert node.ask(f"{GPU}={name}", by=owner).code == 0, name
    # The kubelet counts the others already, and would reject their pods if they were withheld.
    stored(node, {("p", MIGS[1])})

    # The checkpoint keeps pods that have ended, which have no cgroup.
    os.utime(checkpoint, (0, 0))
    assert node.ask(f"{GPU}=0", by="later").code == 0


def test_a_quarantined_gpu_is_given_to_no_namespace_but_shows_in_the_management_device(node):
    node.start()
    node.state.mkdir()
    (node.state / "quarantine.json").write_text(json.dumps({"version": 1, "gpus": {UUIDS[2]: "fan"}}))

    for name in ("2", "2:1", "all"):
        assert "fan" in node.ask(f"{GPU}={name}", "kube-system").reason
    assert node.ask(MANAGEMENT, "kube-system").code == 0
    stored(node, set())


def test_a_device_plugin_that_does_not_confirm_has_the_container_wait(node):
    runtime = node.start().runtime
    allocate(node).with_name("nvidia-gpu.sock").touch()

    reply = runtime.create(pod(annotations={KEY: f"{GPU}=0"}), container(), timeout=1)

    assert reply.code == 9
    assert "has not confirmed" in reply.reason or "not read in time" in reply.reason


def test_running_pods_are_counted_and_a_lost_file_is_written_again(node):
    def served(name, index):
        return container(pod=name, state=RUNNING, nodes=["/dev/nvidiactl", NODES[index]], mounts=[LIBRARY])

    asked = {"a": f"{GPU}=0", "b": f"{GPU}=0", "renamed": f"{PLUGIN}=gone", "missed": f"{GPU}=2:0"}
    pods = {name: pod(name, annotations={KEY: devices}) for name, devices in asked.items()}
    running = [served("a", 0), served("b", 0), served("renamed", 1), container(pod="missed", state=RUNNING)]
    node.runtime.listen()
    node.launch()
    node.connect(pods.values(), running)
    counted = {("a", UUIDS[0]), ("b", UUIDS[0]), ("renamed", UUIDS[1])}

    assert TAKEN in node.ask(f"{GPU}=1").reason
    stored(node, counted)
    (node.state / reservations.FILE).unlink()
    stored(node, counted)

    # Of two that shared a GPU, the first to restart loses it.
    assert TAKEN in node.ask(f"{GPU}=0", by="a").reason
    assert node.ask(f"{GPU}=0", by="b").code == 0


def test_the_file_of_a_later_release_is_kept_and_no_gpu_is_given(node):
    earlier(node)
    (path := node.state / reservations.FILE).write_text('{"version": 2}')
    node.start()

    assert "format version 2" in node.ask(f"{GPU}=0").reason
    assert path.read_text() == '{"version": 2}'


@pytest.mark.parametrize(
    "path",
    [
        "memory/kubepods/besteffort/pod12-ab",
        "kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod12_ab.slice",
        "kubepods.slice/kubepods-pod12_ab.slice",
    ],
)
def test_a_pods_cgroup_is_found_under_either_driver(tmp_path, path):
    (tmp_path / path / "cri-containerd-1.scope").mkdir(parents=True)

    assert [allocations.pod_cgroup(uid, tmp_path) for uid in ("12-ab", "12", "")] == [
        str(tmp_path / path),
        None,
        None,
    ]
