"""After a reboot, pods get back the IDs that the config has stopped offering since they started."""

import json
from types import SimpleNamespace

import pytest
from unit.plugin.serving import GPU, refusal, replicas, write_config

from gpunode.agent.planner import Planner
from gpunode.deviceplugin import holders
from gpunode.health.readings import Observation
from gpunode.module_utils.gpu.faults import Fault, FaultKind
from gpunode.module_utils.gpu.inventory import Device, Gpu, Inventory
from gpunode.module_utils.kubelet.allocations import CHECKPOINT
from gpunode.module_utils.kubelet.device_list import by_id
from gpunode.module_utils.plugin_config.model import Config
from gpunode.module_utils.sharing.offers import Offer

TRAINER, OTHER = "1f0c2a7e-0000-4000-8000-000000000001", "2b9d4c11-0000-4000-8000-000000000002"
STATIC = "5e8a" * 8
GPUS = tuple(Gpu(i, f"GPU-{i}", "A100", i, f"0000:0{i}:00.0", None, None, (8, 0), "disabled") for i in (0, 1))
SEEN = Observation(Inventory("595.91.07", "13.2", GPUS))


def book(kubelet, *ids):
    entry = {"PodUID": TRAINER, "ContainerName": "main", "ResourceName": GPU, "DeviceIDs": {"-1": ids}}
    kubelet.socket.parent.mkdir(exist_ok=True)
    kubelet.socket.with_name(CHECKPOINT).write_text(json.dumps({"Data": {"PodDeviceEntries": [entry]}}))


@pytest.fixture
def node(monkeypatch):
    """The clock, and the UIDs of the pods that have a cgroup."""
    state = SimpleNamespace(now=0, pods=[])
    monkeypatch.setattr(holders, "time", SimpleNamespace(monotonic=lambda: state.now))
    monkeypatch.setattr(holders, "pod_cgroups", lambda: " ".join(f"/pod{uid}" for uid in state.pods))
    return state


@pytest.fixture
def planner(kubelet, node, tmp_path):
    """It has started before the kubelet, with GPU 1 excluded and held."""
    book(kubelet, "GPU-0", "GPU-1")
    config = Config(kubelet_socket=kubelet.socket, state_dir=tmp_path, excluded=("1",))
    made = Planner(config, holders.DeviceManager(config))
    made.start(SEEN)
    return made


def healthy(planner, seen=SEEN):
    planner.update(seen)
    state = planner.state
    return list(
        by_id(it for it in (*state.offers[GPU], *state.returning.get(GPU, ())) if not state.fault(it))
    )


@pytest.mark.parametrize("change", ["fewer replicas", "unsliced", "sliced", "excluded", "all excluded"])
def test_the_kubelet_finds_a_pods_ids_healthy_at_boot(boot, kubelet, pods, serve, folder, notified, change):
    machine = boot("a100")
    first, *others = uuids = [gpu.uuid for gpu in machine.gpus]
    held, entries, excluded, rest = {
        "fewer replicas": (f"{first}::3", [{"replicas": 2}], "", replicas(uuids, 2)),
        "unsliced": (f"{first}::3", [], "", others),
        "sliced": (first, [{"replicas": 2}], "", replicas(others, 2)),
        "excluded": (first, [], "0", others),
        "all excluded": (first, [], "0,1,2,3", []),
    }[change]
    book(kubelet, held)

    serve(machine, "--config-file", write_config(folder, *entries), f"--exclude-gpus={excluded}")
    notified("READY=1")
    kubelet.start()

    kubelet.wait_for({GPU: [held, *rest]})
    if change != "sliced":  # A whole GPU that waits stays on offer as it is.
        assert held in refusal(kubelet.plugin(GPU), held)


def test_they_are_withdrawn_once_the_pod_has_started(planner, node):
    assert planner.state.returning == {GPU: (Offer(Device(GPUS[1]), held_ids=("GPU-1",)),)}
    node.pods.append(TRAINER)
    assert healthy(planner) == ["GPU-0"]


def test_a_pod_that_was_deleted_is_awaited_only_until_the_others_have_started(planner, node):
    node.pods.append(STATIC)
    healthy(planner)
    node.now = 100
    node.pods.append(OTHER)
    assert healthy(planner) == ["GPU-0", "GPU-1"]
    node.now = 106
    assert healthy(planner) == ["GPU-0"]


def test_the_wait_ends_on_a_node_that_gets_no_pod(planner, node):
    node.now = 301
    assert healthy(planner) == ["GPU-0"]


def test_a_faulted_gpu_is_not_made_healthy_for_its_pod(planner):
    assert healthy(
        planner, Observation(SEEN.inventory, {"GPU-1": Fault(FaultKind.XID, "GPU-1", xid=79)})
    ) == ["GPU-0"]


def test_nothing_is_awaited_under_a_running_kubelet(kubelet, node):
    kubelet.start()
    book(kubelet, "GPU-1")
    assert not holders.DeviceManager(Config(kubelet_socket=kubelet.socket)).awaited({})
