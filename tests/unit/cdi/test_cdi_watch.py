"""What makes `gpunode cdi watch` ask for new specs, and what does not."""

import subprocess
import sys
from pathlib import Path

import pytest

import gpunode
from gpunode.cdi_watch import DeviceWatch
from gpunode.module_utils.base.errors import GpunodeError
from gpunode.module_utils.cdi import spec_files
from lab.sim import hardware, mig
from lab.sim.kernel import Kernel

SPEC = "{cdiVersion: 0.5.0, kind: %s, devices: [{name: a, containerEdits: {env: [A=b]}}]}"


@pytest.fixture
def asks(node):
    """Lets the watch settle, and says whether it has asked since the last call."""
    (node.root / "var").mkdir()
    (node.root / "var/run").symlink_to("../run")
    keeper, stamp = DeviceWatch(node.root, node.root), node.root / "cdi.stamp"

    def asks(ticks=3):
        for _ in range(ticks):
            keeper.tick()
        asked = stamp.exists()
        stamp.unlink(missing_ok=True)
        return asked

    return asks


def test_it_makes_the_nodes_at_its_start_and_our_own_specs_are_no_news(node, asks):
    assert (node.root / "dev/char/195:7").resolve() == node.root / "dev/nvidia7"
    node.generate()
    assert not asks()


def test_specs_from_before_its_start_may_be_stale(node, asks):
    node.generate()
    DeviceWatch(node.root, node.root)
    assert asks(0)


def test_a_mig_change_counts_once_it_has_settled(node, asks):
    mig.cut(node.root, 0, ["1g.10gb"])
    assert (asks(1), asks(1), asks()) == (False, True, False)
    assert (node.root / f"dev/char/{Kernel(node.root).major('nvidia-caps')}:337").exists()
    mig.clear(node.root, 0)
    assert asks()


def test_a_driver_that_goes_is_left_alone_and_one_that_comes_counts(node, asks):
    Kernel(node.root).unload_dependent("nvidia_uvm")
    assert not asks()
    hardware.unload_driver(node.root)
    assert not asks()
    hardware.load_driver(node.root)
    assert asks()


def test_graphics_nodes_and_files_count_as_they_come_and_go(node, asks):
    card = f"sys/bus/pci/devices/{node.inventory.gpus[0].pci_address}/drm/card1"
    for name in (card, "usr/share/egl/egl_external_platform.d/10_nvidia_wayland.json"):
        (node.root / name).parent.mkdir(parents=True)
        (node.root / name).touch()
        assert asks()
        (node.root / name).unlink()
        assert asks()


def test_the_toolkits_programs_count(node, asks):
    for name in ("nvidia-ctk", "nvidia-cdi-hook"):
        (node.root / "usr/bin" / name).touch()
    assert asks()
    (node.root / "usr/bin/nvidia-cdi-hook").unlink()
    assert asks()


@pytest.mark.parametrize(("kind", "counts"), [("nvidia.com/gpu", True), ("example.com/nic", False)])
def test_another_programs_spec_counts_if_it_is_of_our_kinds(node, asks, kind, counts):
    node.generate()
    (node.specs / "other.yaml").write_text(SPEC % kind)
    assert asks() == counts
    (node.specs / "other.yaml").unlink()
    assert asks() == counts


def test_a_second_writer_waits_for_the_first(node, monkeypatch):
    monkeypatch.setattr(spec_files, "_LOCK_SECONDS", 0.1)
    with spec_files.spec_lock(node.root), pytest.raises(GpunodeError, match="Another writer"):
        node.generate()
    assert node.generate().changed


def test_the_watch_loads_no_large_library(node, asks):
    node.generate()
    script = f"""
import pathlib, sys
from gpunode.commands import cdi_watch
watch = cdi_watch.DeviceWatch(*[pathlib.Path({str(node.root)!r})] * 2)
watch.tick()
cdi_watch.WatchedRuntime("containerd", {str(node.root / "no.sock")!r}).ask()
print(*sys.modules)
"""
    env = {"PYTHONPATH": str(Path(gpunode.__file__).parents[1])}
    loaded = subprocess.check_output([sys.executable, "-S", "-c", script], env=env, text=True).split()
    assert "gpunode.module_utils.runtime.containerd.live" in loaded
    assert not {"yaml", "ssl", "_hashlib", "ctypes", "pynvml", "grpc"}.intersection(loaded)
