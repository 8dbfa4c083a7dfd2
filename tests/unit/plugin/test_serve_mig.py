"""What the kubelet sees of a MIG change."""

import subprocess
import sys

import pytest
from unit.plugin.serving import GPU, refusal

from gpunode.module_utils.mig import pause
from lab.sim import faults, hardware, mig

HALF = "nvidia.com/mig-3g.20gb"


@pytest.fixture
def machine(boot, kubelet):
    kubelet.start()
    return boot("a100")


def test_the_other_gpus_are_served_all_through_a_change(machine, kubelet, serve, folder):
    first, second, faulty, last = uuids = [gpu.uuid for gpu in machine.gpus]
    serve(machine, "--mig-strategy=mixed")
    kubelet.wait_for({GPU: uuids})
    plugin = kubelet.plugin(GPU)
    plugin.next_list()
    faults.raise_xid(machine.state, 2, 79)
    plugin.next_list()

    with pause.requested(folder / "state", [first]) as closed:
        assert closed
        assert "Its MIG layout is being changed." in refusal(plugin, first)
        halves = mig.cut(machine.state, 0, ["3g.20gb"] * 2)
        assert plugin.allocate(second, last)

    after = {second: True, faulty: False, last: True}
    kubelet.wait_for({GPU: after, HALF: halves})
    lists = [{it.ID: it.health == "Healthy" for it in plugin.next_list()} for _ in range(2)]
    assert lists == [{first: False, **after}, after]
    assert kubelet.plugin(GPU) is plugin


def test_the_plugin_resumes_by_itself_after_a_change_that_is_killed(machine, kubelet, serve, folder):
    uuids = [gpu.uuid for gpu in machine.gpus]
    serve(machine)
    kubelet.wait_for({GPU: uuids})
    change = (
        "import pathlib, sys; import gpunode.module_utils.mig.pause as mig_pause\n"
        "with mig_pause.requested(pathlib.Path(sys.argv[1]), sys.argv[2:]): sys.stdin.read()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", change, folder / "state", uuids[1]], stdin=subprocess.PIPE
    ) as it:
        kubelet.wait_for({GPU: {uuid: uuid != uuids[1] for uuid in uuids}})
        it.kill()

    kubelet.wait_for({GPU: uuids})


def test_a_gpu_in_mig_mode_is_not_offered_whole_even_with_no_stored_layout(machine, kubelet, serve):
    cut = machine.gpus[1]
    mig.cut(machine.state, cut.index, ["3g.20gb"])
    serve(machine)

    kubelet.wait_for({GPU: {gpu.uuid: gpu is not cut for gpu in machine.gpus}})
    assert "`-e mig_layout=all-disabled`" in refusal(kubelet.plugin(GPU), cut.uuid)

    mig.clear(machine.state, cut.index)
    kubelet.wait_for({GPU: [gpu.uuid for gpu in machine.gpus]})


def test_a_driver_reload_right_after_a_change_is_followed(machine, kubelet, serve):
    uuids = [gpu.uuid for gpu in machine.gpus]
    halves = mig.cut(machine.state, 0, ["3g.20gb"] * 2)
    serve(machine, "--mig-strategy=mixed")
    kubelet.wait_for({GPU: uuids[1:], HALF: halves})
    mig.clear(machine.state, 0)
    kubelet.wait_for({GPU: uuids})

    hardware.unload_driver(machine.state)
    kubelet.wait_for({GPU: dict.fromkeys(uuids, False)})
    hardware.load_driver(machine.state)
    kubelet.wait_for({GPU: uuids})
