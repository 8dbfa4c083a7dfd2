"""The inventory, read by the real pynvml from the simulated library."""

import ctypes.util
import pickle
import platform
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

from gpunode.module_utils.base import paths
from gpunode.module_utils.base.errors import GpunodeError
from gpunode.module_utils.gpu.inventory import Telemetry
from gpunode.module_utils.gpu.nvml.mig import gigabytes
from gpunode.module_utils.kubelet.device_list import advertised
from lab.sim import faults, hardware, mig, profile

# A process of its own, because the loader reads LD_LIBRARY_PATH only at the start.
_READER = """
import ctypes, os, pathlib, pickle, sys
from gpunode.module_utils.base import errors
from gpunode.module_utils.gpu import nvml, pci
from gpunode.module_utils.gpu.nvml import health, library, topology
pci.DEVICES = pathlib.Path(os.environ["GPUSIM_STATE"], "sys/bus/pci/devices")
nvml.mig._MIG_MINORS = pathlib.Path(os.environ["GPUSIM_STATE"], "proc/driver/nvidia-caps/mig-minors")
{prepare}
try:
    answer = {call}
except errors.GpunodeError as error:
    answer = error
sys.stdout.buffer.write(pickle.dumps(answer))
"""
NOT_SUPPORTED, NO_PERMISSION, NO_FUNCTION, LOST, UNKNOWN = 3, 4, 13, 15, 999
CLUSTER = "0a00b1c2-0000-4d3e-8f40-516273849500"


def read(machine, prepare="", call="nvml.read_inventory()"):
    script = _READER.format(prepare=prepare, call=call)
    answer = pickle.loads(
        subprocess.check_output([sys.executable, "-c", script], env=machine.env, timeout=60)
    )
    if isinstance(answer, Exception):
        raise answer
    return answer


def with_links(machine, prepare=""):
    call = "(found := nvml.read_inventory(), topology.read_links(library.start(), found.gpus))"
    inventory, links = read(machine, prepare, call)
    return replace(inventory, links=links)


@pytest.mark.parametrize("name", ["rtx", "hgx", "spark"])
def test_the_inventory_matches_the_hardware(boot, name):
    machine = boot(name)

    inventory = read(machine)

    assert inventory.unreadable == ()
    for found, real in zip(inventory.gpus, machine.gpus, strict=True):
        for field in ("index", "uuid", "name", "minor", "pci_address", "compute_capability"):
            assert getattr(found, field) == getattr(real, field)
        assert found.memory == real.memory_bytes
        assert found.numa_node == (None if real.numa_node < 0 else real.numa_node)
        assert found.mig_mode == ("disabled" if real.mig_capable else None)


def test_the_inventory_asks_nothing_about_pairs(boot):
    prepare = "import pynvml; pynvml.nvmlDeviceGetTopologyCommonAncestor = lambda *_: os._exit(1)"

    assert len(read(boot("hgx"), prepare).gpus) == 8


def test_a_lost_gpu_does_not_hide_the_others(boot):
    machine = boot("hgx")
    hardware.lose_gpu(machine.state, 0)
    hardware.set_mig_mode(machine.state, 1, True)

    inventory = read(machine)

    assert [(gpu.index, gpu.reason) for gpu in inventory.unreadable] == [(0, "GPU is lost")]
    assert [gpu.mig_mode for gpu in inventory.gpus] == ["enabled", *["disabled"] * 6]
    assert [it.device.uuid for it in advertised(inventory)["nvidia.com/gpu"]] == [
        gpu.uuid for gpu in machine.gpus[1:]
    ]


def test_a_hung_gpu_does_not_hold_up_the_others_or_the_exit(boot):
    machine = boot("a100")
    faults.hang(machine.state, 1)

    inventory = with_links(machine, "nvml.survey._PATIENCE_SECONDS = 1")

    assert [(gpu.index, gpu.reason) for gpu in inventory.unreadable] == [(1, "no answer within 1 s")]
    assert [gpu.index for gpu in inventory.gpus] == [0, 2, 3]
    assert [link.nvlinks for link in inventory.links] == [4, 4, 4]


@pytest.mark.parametrize("status", [NOT_SUPPORTED, NO_PERMISSION, NO_FUNCTION, UNKNOWN])
def test_no_optional_call_makes_a_gpu_unreadable(boot, status):
    machine = boot("a100")
    calls = "MemoryInfo CudaComputeCapability GpuFabricInfo GpuFabricInfoV NvLinkState TopologyCommonAncestor"
    for call in calls.split():
        faults.fail_call(machine.state, f"nvmlDeviceGet{call}", status)
    faults.fail_call(machine.state, "nvmlSystemGetCudaDriverVersion", status)

    inventory = with_links(machine)

    assert [(gpu.memory, gpu.compute_capability) for gpu in inventory.gpus] == [(None, None)] * 4
    assert {(link.pcie_level, link.nvlinks) for link in inventory.links} == {(None, 0)}
    assert inventory.cuda_version is None


def test_a_gpu_that_cannot_say_what_it_is_is_unreadable(boot):
    machine = boot("a100")
    faults.fail_call(machine.state, "nvmlDeviceGetUUID", NOT_SUPPORTED, 0)
    faults.fail_call(machine.state, "nvmlDeviceGetMigMode", UNKNOWN, 1)
    faults.fail_call(machine.state, "nvmlDeviceGetMemoryInfo", LOST, 2)
    faults.fail_call(machine.state, "nvmlDeviceGetMigMode", NO_FUNCTION, 3)

    inventory = read(machine)

    assert [gpu.index for gpu in inventory.unreadable] == [0, 1, 2]
    assert [(gpu.index, gpu.mig_mode) for gpu in inventory.gpus] == [(3, None)]


def test_a_mig_device_is_described_whole(boot):
    machine = boot("a100")
    uuids = mig.cut(machine.state, 0, [None, "3g.20gb", None, "1g.5gb"])

    devices = read(machine).gpus[0].mig_devices

    assert [(device.slot, device.uuid) for device in devices] == list(zip((1, 3), uuids, strict=True))
    large = devices[0]
    assert (large.gpu_instance, large.compute_instance, large.gpu_slices, large.compute_slices) == (
        1,
        0,
        3,
        3,
    )
    assert (large.memory_mib // 1024, large.multiprocessors, large.copy_engines, large.decoders) == (
        19,
        42,
        3,
        2,
    )
    # GPU 0 has the minor 1. The driver gives each GPU 135 minors from 3 on, and each GPU instance 9.
    assert [device.cap_minors for device in devices] == [(147, 148), (201, 202)]


@pytest.mark.parametrize(
    "refused",
    [
        "",
        "GpuInstanceById",
        "GpuInstanceProfileInfoV",
        "GpuInstanceById MemoryInfo",
        "GpuInstanceById Attributes",
    ],
)
@pytest.mark.parametrize(("name", "unit"), [("a100", 5), ("hgx", 10)])
def test_mig_profiles_have_the_same_names_with_any_privilege(boot, name, unit, refused):
    machine = boot(name)
    cuts = [
        [f"1g.{unit}gb", f"1g.{unit}gb+me", f"1g.{2 * unit}gb", f"2g.{2 * unit}gb"],
        [f"4g.{4 * unit}gb", f"1c.3g.{4 * unit}gb", f"2c.3g.{4 * unit}gb"],
        [f"7g.{8 * unit}gb"],
        [],
    ]
    for index, profiles in enumerate(cuts):
        mig.cut(machine.state, index, profiles)
    for call in refused.split():
        faults.fail_call(machine.state, f"nvmlDeviceGet{call}", NO_PERMISSION)

    gpus = read(machine).gpus[:4]

    assert [[device.profile for device in gpu.mig_devices] for gpu in gpus] == cuts


def test_attributes_alone_name_a_profile(boot):
    machine = boot("a100")
    cuts = [["1g.5gb", "1g.5gb+me", "1c.3g.20gb"], ["7g.40gb"]]
    for index, profiles in enumerate(cuts):
        mig.cut(machine.state, index, profiles)
    old_pynvml = (
        "import pynvml; del pynvml.nvmlDeviceGetGpuInstanceById, pynvml.nvmlDeviceGetMemoryInfo; "
        "pynvml.nvmlDeviceGetName = lambda handle: b'A100-SXM4-40GB'"
    )

    gpus = read(machine, old_pynvml).gpus[:2]

    assert [[device.profile for device in gpu.mig_devices] for gpu in gpus] == cuts


@pytest.mark.parametrize(
    ("constant", "suffix"),
    [(0, ""), (8, "+me"), (9, ""), (10, "+gfx"), (12, "+gfx"), (13, "-me"), (16, "+me.all")],
)
def test_the_instances_own_profile_decides_the_suffix(boot, constant, suffix):
    machine = boot("a100")
    # The columns: constant, ID, slices, instances, six engine counts, MiB and a name without a suffix.
    (machine.state / "gpus/0/mig_profiles").write_text(f"{constant} 47 1 7 14 1 0 0 0 0 4864 1g.5gb\n")
    mig.cut(machine.state, 0, ["1g.5gb"])

    assert read(machine).gpus[0].mig_devices[0].profile == f"1g.5gb{suffix}"


@pytest.mark.parametrize(
    ("mib", "parent_mib", "expected"),
    [(4864, 40960, 5), (40192, 40960, 40), (9984, 81559, 10), (16384, 143771, 18), (71424, 143771, 71)],
)
def test_a_profiles_size_is_rounded_as_nvidia_does(mib, parent_mib, expected):
    assert gigabytes(mib, parent_mib * 2**20) == expected


def test_mig_devices_that_are_hidden_or_unlisted_leave_the_gpu_readable(boot):
    machine = boot("a100")
    for index in (0, 1):
        mig.cut(machine.state, index, ["7g.40gb"])
    faults.fail_call(machine.state, "nvmlDeviceGetMigDeviceHandleByIndex", NO_PERMISSION, 0)
    (machine.state / "proc/driver/nvidia-caps/mig-minors").unlink()

    hidden, unlisted, *_ = read(machine).gpus

    assert (hidden.index, hidden.mig_mode, hidden.mig_devices) == (0, "enabled", ())
    assert [device.cap_minors for device in unlisted.mig_devices] == [None]


def test_only_a_completed_fabric_with_a_cluster_is_a_clique(boot):
    machine = boot("hgx")
    for index, odd in enumerate([{}, {}, {"state": 2}, {"status": UNKNOWN}, {"cluster": None}]):
        faults.set_fabric(machine.state, index, **{"cluster": CLUSTER, "clique": 32766, **odd})
    faults.fail_call(machine.state, "nvmlDeviceGetGpuFabricInfoV", NO_FUNCTION, 1)

    cliques = [gpu.clique for gpu in read(machine).gpus[:5]]

    assert cliques == [f"{CLUSTER}.32766", f"{CLUSTER}.32766", None, None, None]


def by_index(inventory):
    index = {gpu.uuid: gpu.index for gpu in inventory.gpus}
    return {tuple(index[uuid] for uuid in link.uuids): link for link in inventory.links}


@pytest.mark.parametrize("name", ["dgx1", "pcie16", "hgx", "rtx"])
def test_each_pair_is_listed_once_with_its_direct_nvlinks(boot, name):
    inventory = with_links(boot(name))

    count = len(inventory.gpus)
    assert len(inventory.links) == len(by_index(inventory)) == count * (count - 1) // 2
    direct = {(*pair, link.nvlinks) for pair, link in by_index(inventory).items() if link.nvlinks}
    assert direct == set(profile.load(name).nvlinks)


def test_a_gpu_lost_midway_costs_only_its_own_links(boot):
    machine = boot("pcie16")
    for call in ("NvLinkState", "TopologyCommonAncestor"):
        faults.fail_call(machine.state, f"nvmlDeviceGet{call}", LOST, 2)

    links = by_index(with_links(machine))

    assert [links[0, other].pcie_level for other in (1, 3, 5, 6, 9)] == [10, 20, 30, 40, 50]
    assert (links[0, 1].nvlinks, links[2, 3].nvlinks, links[2, 3].pcie_level) == (4, 0, None)


def test_telemetry_has_none_for_a_missing_sensor(boot):
    machine = boot("hgx")
    gpu, call = machine.gpus[1], "health.read_telemetry(library.start(), 1)"
    gauges = {"utilization": 87, "memory_utilization": 40, "memory_used": 2**30, "temperature": 61}
    faults.set_gauges(machine.state, 1, power=312.5, **gauges)
    whole = Telemetry(**gauges, memory_free=gpu.memory_bytes - gpu.reserved_bytes - 2**30, power=312.5)
    assert read(machine, call=call) == whole

    faults.set_gauges(machine.state, 1, power=None, temperature=None)
    assert read(machine, call=call) == replace(whole, power=None, temperature=None)


@pytest.fixture
def driver_root(tmp_path, nvml_library):
    """A root that reaches its library through absolute links, as Debian's alternatives do."""
    root = tmp_path / "driver-root"
    folder = root / f"usr/lib/{platform.machine()}-linux-gnu"
    for path in (folder, root / "etc/alternatives", root / "opt"):
        path.mkdir(parents=True)
    shutil.copy(nvml_library, root / "opt")
    (root / "etc/alternatives/nvml").symlink_to(f"../../../opt/{nvml_library.name}")
    (folder / "libnvidia-ml.so.1").symlink_to("/etc/alternatives/nvml")
    return root


def read_under(machine, *roots):
    paths = f"map(pathlib.Path, {list(map(str, roots))})"
    return read(machine, call=f"(len(nvml.read_inventory({paths}).gpus), nvml.library_file())")


def test_the_library_under_a_driver_root_comes_first(boot, driver_root, nvml_library, tmp_path):
    machine = boot("rtx")

    assert read_under(machine, tmp_path / "none", driver_root) == (1, driver_root / "opt" / nvml_library.name)
    assert read_under(machine, tmp_path / "none") == (1, nvml_library)


@pytest.mark.parametrize("loop", [False, True])
def test_a_broken_library_under_a_driver_root_is_named(boot, driver_root, nvml_library, loop):
    library = driver_root / "opt" / nvml_library.name
    library.write_text("cut short")
    if loop:
        library.unlink()
        library.symlink_to("/etc/alternatives/nvml")

    with pytest.raises(GpunodeError, match=f"cannot be loaded from the driver root {driver_root}"):
        read_under(boot("rtx"), driver_root)


def test_a_dgx_display_adapter_is_not_advertised(boot):
    inventory = read(boot("rtx"))
    display = replace(inventory.gpus[0], name="NVIDIA DGX Display")

    assert advertised(replace(inventory, gpus=(display,))) == {}


def test_a_missing_library(boot):
    machine = boot("rtx")
    del machine.env["LD_LIBRARY_PATH"]
    # A developer's machine may have the real library, which is then put out of reach.
    hide = "ctypes.CDLL = lambda name, load=ctypes.CDLL: load('/nonexistent/' + name)"

    with pytest.raises(GpunodeError, match=r"libnvidia-ml\.so\.1 was not found.*nvidia_driver"):
        read(machine, hide if ctypes.util.find_library("nvidia-ml") else "")


def test_an_unloaded_driver(boot):
    machine = boot("rtx")
    hardware.unload_driver(machine.state)

    with pytest.raises(GpunodeError, match=r"kernel module is not loaded.*modprobe nvidia"):
        read(machine)


def test_a_version_mismatch(boot):
    machine = boot("rtx")
    hardware.load_driver(machine.state, "535.1.2")

    with pytest.raises(GpunodeError, match=r"version mismatch.*reboot"):
        read(machine)


def test_a_missing_pynvml(boot):
    without = "sys.path[:] = [p for p in sys.path if 'site-packages' not in p]"

    with pytest.raises(GpunodeError, match=r"pynvml is neither.*node_tools.*nvidia-ml-py"):
        read(boot("rtx"), without)


def test_the_delivered_library_comes_before_the_interpreters_and_leaves_no_trace(tmp_path, monkeypatch):
    for origin in ("delivered", "system"):
        (tmp_path / origin).mkdir()
        (tmp_path / origin / "twice_installed.py").write_text(f"origin = {origin!r}")
    monkeypatch.setattr(paths, "PROGRAM_LIBRARIES", tmp_path / "delivered")
    monkeypatch.syspath_prepend(tmp_path / "system")
    search_path = list(sys.path)

    library = paths.import_library("twice_installed", package="twice-installed")

    del sys.modules["twice_installed"]
    assert library.origin == "delivered"
    assert sys.path == search_path
    assert not list(tmp_path.glob("*/__pycache__"))
