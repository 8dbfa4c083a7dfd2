import pytest

from ansible_collections.gpunode.k8s.plugins.module_utils.gpu import pci
from lab.sim import hardware, profile


def boot(name, folder):
    hardware.power_on(profile.load(name), folder)
    return folder / "sys/bus/pci/devices"


@pytest.mark.parametrize(
    ("name", "gpus", "switches"), [("hgx", 8, 4), ("rtx", 1, 0), ("spark", 1, 0), ("cpu", 0, 0)]
)
def test_only_gpus_count_as_gpus(tmp_path, name, gpus, switches):
    bus = pci.scan(boot(name, tmp_path))
    assert (len(bus.gpus), bus.nvswitches) == (gpus, switches)


def test_a_gpu_for_virtual_machines_is_set_aside(tmp_path):
    devices = boot("hgx", tmp_path)
    first, second = pci.scan(devices).gpus[:2]
    (devices / first.address / "driver").symlink_to("../../drivers/vfio-pci")
    (devices / second.address / "driver").symlink_to("../../drivers/nouveau")
    bus = pci.scan(devices)
    assert [gpu.address for gpu in bus.passed_through] == [first.address]
    assert (len(bus.gpus), bus.gpus[0].driver) == (7, "nouveau")


def test_a_machine_without_a_pci_bus_has_no_gpus(tmp_path):
    assert pci.scan(tmp_path / "absent") == pci.Bus()
