"""The device plugin and the NRI plugin, both as processes, give each GPU to one pod."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from unit.nri.conftest import Node
from unit.nri.fake_runtime import pack, pod
from unit.plugin.serving import GPU, refusal, replace, replicas, write_config, write_gpu_spec

from gpunode.module_utils.nri import reservations
from gpunode.module_utils.nri.reservations import Reservation
from lab.sim import faults

KIND = "k8s.device-plugin.nvidia.com/gpu"
TAKEN = "is in use by another pod"


@pytest.fixture
def machine(boot):
    return boot("hgx")


@pytest.fixture
def uuids(machine):
    return [gpu.uuid for gpu in machine.gpus]


@pytest.fixture
def nri(folder, machine):
    node = Node(folder)
    for spec in node.specs.iterdir():
        spec.unlink()
    write_gpu_spec(folder, machine.gpus)
    yield node.start()
    node.process.kill()
    node.process.wait()
    node.runtime.close()


def without(ids, *withheld):
    return {GPU: {id: not id.startswith(withheld) for id in ids}}


def reserve(folder, uuid, **fields):
    held = Reservation("1", "team", "job", "uid", f"{KIND}={uuid}", uuid, containers=("main",), **fields)
    (folder / "state").mkdir(exist_ok=True)
    return replace(folder / "state" / reservations.FILE, reservations.render([held]))


def test_the_kubelet_is_not_offered_an_annotated_gpu_until_its_pod_ends(
    machine, uuids, nri, kubelet, pods, serve, gpunode
):
    kubelet.start()
    process = serve(machine)
    kubelet.wait_for({GPU: uuids})

    assert nri.ask(f"{KIND}=1").code == 0
    assert "holds it by annotation" in refusal(kubelet.next_plugin(), uuids[1])
    kubelet.wait_for(without(uuids, uuids[1]))
    status = json.loads(gpunode(machine, "status", "--json"))
    held = status["gpus"][1]
    assert (held["health"], [it["name"] for it in held["pods"]]) == ("healthy", ["p"])
    assert (status["reserved"], status["resources"][GPU]["allocatable"]) == ({GPU: [uuids[1]]}, 7)

    process.terminate()
    process.wait()
    assert nri.ask(f"{KIND}=2", by="meanwhile").code == 0
    serve(machine)
    first_list = kubelet.next_plugin().next_list()
    assert [it.ID for it in first_list if it.health != "Healthy"] == uuids[1:3]

    nri.runtime.call("StopPodSandbox", pack((1, pod(annotations={"nvidia.cdi.k8s.io": f"{KIND}=1"}))))
    kubelet.wait_for(without(uuids, uuids[2]))


def test_an_annotation_gets_no_gpu_that_is_unhealthy_or_of_which_a_slice_is_held(
    machine, uuids, nri, kubelet, pods, serve, folder
):
    kubelet.start()
    serve(machine, CONFIG_FILE=str(write_config(folder, {"replicas": 2})))
    ids = replicas(uuids, 2)
    kubelet.wait_for({GPU: ids})
    pods.hold("other", GPU, f"{uuids[0]}::1")
    faults.raise_xid(machine.state, 1, 79)
    kubelet.wait_for(without(ids, uuids[1]))

    assert TAKEN in nri.ask(f"{KIND}=0", "kube-system").reason
    assert "is unhealthy" in nri.ask(f"{KIND}=1", "kube-system").reason
    assert nri.ask(f"{KIND}=2").code == 0
    kubelet.wait_for(without(ids, uuids[1], uuids[2]))


def test_of_allocate_and_an_annotation_at_once_exactly_one_wins(machine, uuids, nri, kubelet, serve):
    # With no pod-resources API, all that Allocate grants counts as held.
    kubelet.start()
    serve(machine)
    plugin = kubelet.next_plugin()

    def allocate(uuid, head_start):
        # Calls that fail take about as long as the NRI plugin's steps, so the moments differ.
        for _ in range(head_start):
            refusal(plugin, "unknown")
        try:
            return bool(plugin.allocate(uuid))
        except grpc.RpcError:
            return False

    with ThreadPoolExecutor(1) as pool:
        for number, uuid in enumerate(uuids):
            allocated = pool.submit(allocate, uuid, 2**number - 1)
            annotated = nri.ask(f"{KIND}={uuid}", by=f"p{number}").code == 0
            assert annotated != allocated.result()


def test_without_the_nri_plugin_the_pods_cgroup_tells_of_its_end(
    machine, uuids, kubelet, pods, serve, folder
):
    (cgroup := folder / "cgroup").mkdir()
    file = reserve(folder, uuids[3], cgroup=str(cgroup))
    kubelet.start()
    process = serve(machine)
    kubelet.wait_for(without(uuids, uuids[3]))

    text = file.read_text()
    replace(file, "{")
    kubelet.wait_for(without(uuids, "GPU-"))
    replace(file, text)
    kubelet.wait_for(without(uuids, uuids[3]))

    cgroup.rmdir()
    process.send_signal(signal.SIGHUP)
    kubelet.wait_for({GPU: uuids})


@pytest.mark.parametrize("reallocated", [False, True])
def test_after_a_reboot_a_gpu_is_kept_for_its_pod_unless_the_kubelet_gave_it_away_before(
    machine, uuids, kubelet, serve, folder, reallocated
):
    reserve(folder, uuids[3], cgroup=str(folder / "not-yet"), boot_id="an earlier boot")
    kubelet.start()
    entry = {"PodUID": "other", "ContainerName": "main", "ResourceName": GPU, "DeviceIDs": {"0": [uuids[3]]}}
    checkpoint = {"Data": {"PodDeviceEntries": [entry] if reallocated else []}}
    kubelet.socket.with_name("kubelet_internal_checkpoint").write_text(json.dumps(checkpoint))
    serve(machine)

    withheld = [it.ID for it in kubelet.next_plugin().next_list() if it.health != "Healthy"]

    assert withheld == ([] if reallocated else [uuids[3]])
