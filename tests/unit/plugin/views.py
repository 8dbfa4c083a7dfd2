"""A view with one of everything, for the tests of the status and the metrics."""

import time

from unit.plugin.fake_kubelet import PATIENCE
from unit.plugin.serving import GPU

from gpunode.agent.state import NodeState
from gpunode.module_utils.gpu.faults import FaultKind, faults_of
from gpunode.module_utils.gpu.inventory import Device, Gpu, Inventory, MigDevice, UnreadableGpu
from gpunode.module_utils.kubelet.device_list import holds_of
from gpunode.module_utils.plugin_config.model import Config
from gpunode.module_utils.sharing.offers import Offer, TimeSliced

SHARED = "nvidia.com/gpu.shared"
MIG = "nvidia.com/mig-1g.5gb"


def polled(details):
    return faults_of(FaultKind.POLL, details)


def busy_view(**settings):
    """GPU 0 waits, 1 is sliced, 2 is in MIG mode, 3 is quarantined, 4 is excluded and 5 is unreadable."""
    migs = tuple(MigDevice(slot, f"MIG-{slot}", "1g.5gb", 7 + slot, 0, 4864, 14, 1, 1) for slot in (0, 1))

    def gpu(index, **more):
        values = {"numa_node": 0, "memory": None, "compute_capability": None, "mig_mode": None, **more}
        return Gpu(index, f"GPU-{index}", "A100", 7 - index, f"0000:{index}a:00.0", **values)

    gpus = (gpu(0), gpu(1), gpu(2, mig_mode="enabled", mig_devices=migs), gpu(3), gpu(4))
    return NodeState(
        config=Config(excluded=("0000:4a:00.0", "9"), **settings),
        inventory=Inventory("580.1", "13.0", gpus, (UnreadableGpu(5, "GPU is lost"),)),
        offers={
            GPU: (Offer(Device(gpus[0])), Offer(Device(gpus[3]))),
            SHARED: (Offer(Device(gpus[1]), TimeSliced(1000)),),
            MIG: tuple(Offer(Device(gpus[2], mig)) for mig in migs),
        },
        faults=polled({"MIG-1": "Xid 95", "GPU-3": "fan"}),
        quarantined=frozenset({"GPU-3"}),
        waiting=frozenset({"GPU-0"}),
        held=holds_of({(GPU, "GPU-0")}),
    )


def fill(pods):
    pods.hold("train", GPU, "GPU-0", namespace="ml")
    pods.hold("a", SHARED, "GPU-1::0", "GPU-1::1")
    pods.hold("b", SHARED, "GPU-1::2")
    pods.hold("small", MIG, "MIG-0")


def eventually(read, wanted):
    """The first reading that is as wanted."""
    deadline = time.monotonic() + PATIENCE
    while not wanted(found := read()):
        assert time.monotonic() < deadline, found
        time.sleep(0.05)
    return found
