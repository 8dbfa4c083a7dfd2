"""A GPU node whose root is a temporary directory, for the tests of the CDI specs."""

import functools
import importlib
import os
import platform
import shutil
import stat
from pathlib import Path
from types import SimpleNamespace

import pytest

from ansible_collections.gpunode.k8s.plugins.module_utils.cdi import install as module_work
from gpunode.commands import cdi_generate as cdi_command
from gpunode.module_utils.cdi.generator import generate
from gpunode.module_utils.gpu.inventory import Gpu, Inventory
from lab.sim import DRIVER_VERSION
from lab.sim.compiler import shared_library

MULTIARCH = f"usr/lib/{platform.machine()}-linux-gnu"


@pytest.fixture(scope="session")
def debian_driver(tmp_path_factory, nvml_library):
    """The files of Debian's own driver packages, with leftovers of another version and word size."""
    root = tmp_path_factory.mktemp("driver")
    source, current = root / "empty.c", root / MULTIARCH / "nvidia/current"
    source.touch()
    shared_library(current / f"libcuda.so.{DRIVER_VERSION}", "libcuda.so.1", source)
    shared_library(current / f"libnvidia-nvvm.so.{DRIVER_VERSION}", "libnvidia-nvvm.so.4", source)
    shared_library(root / MULTIARCH / "libcuda.so.470.1", "libcuda.so.1", source)
    gpucomp = f"libnvidia-gpucomp.so.{DRIVER_VERSION}"
    shared_library(root / MULTIARCH / gpucomp, gpucomp, source)
    shutil.copy(nvml_library, current)
    (current / f"lib32bit.so.{DRIVER_VERSION}").write_bytes(b"\x7fELF\x01\x01".ljust(64, b"\0"))
    (current / f"libtruncated.so.{DRIVER_VERSION}").write_bytes(b"\x7fELF\x02\x01")
    for name in ("usr/lib/nvidia/current/nvidia-smi", f"lib/firmware/nvidia/{DRIVER_VERSION}/gsp_ga10x.bin"):
        (root / name).parent.mkdir(parents=True)
        (root / name).touch()
    (root / "usr/bin").mkdir()
    (root / "usr/bin/nvidia-smi").symlink_to("../lib/nvidia/current/nvidia-smi")
    return root


@pytest.fixture
def mknod(tmp_path, monkeypatch):
    """Where the test may not make device nodes, a file that holds the device number stands for one."""
    try:
        os.mknod(tmp_path / "probe", stat.S_IFCHR, os.makedev(1, 3))
    except PermissionError:
        real_lstat = Path.lstat

        def lstat(path):
            found = real_lstat(path)
            if "dev" not in path.parent.parts[-2:] or not stat.S_ISREG(found.st_mode):
                return found
            mode = stat.S_IFCHR | stat.S_IMODE(found.st_mode)
            return SimpleNamespace(st_mode=mode, st_rdev=int(path.read_text()))

        monkeypatch.setattr(os, "mknod", lambda path, mode, device: path.write_text(str(device)))
        monkeypatch.setattr(Path, "lstat", lstat)


@pytest.fixture
def node(boot, debian_driver, mknod, monkeypatch):
    """An 8-GPU node just after its boot: the driver is loaded and /dev is empty."""
    machine = boot("hgx")
    root = machine.state
    shutil.copytree(debian_driver, root, symlinks=True, dirs_exist_ok=True)
    (root / "dev").mkdir()
    gpus = [
        Gpu(g.index, g.uuid, g.name, g.minor, g.pci_address, None, None, None, None) for g in machine.gpus
    ]
    node = SimpleNamespace(
        root=root,
        env=machine.env,
        config=root / "device-plugin.yaml",
        specs=root / "run/cdi",
        libraries=root / MULTIARCH / "nvidia/current",
        inventory=Inventory(DRIVER_VERSION, None, tuple(gpus)),
        generate=functools.partial(generate, root / "run/cdi", root=root),
    )
    for caller in (cdi_command, module_work):
        generator = importlib.import_module(caller.generate.__module__)
        nvml, paths = generator.nvml, importlib.import_module("..base.paths", generator.__package__)
        monkeypatch.setattr(paths, "PLUGIN_CONFIG", node.config)
        monkeypatch.setattr(paths, "CDI_SETTINGS", root / "cdi.json")
        monkeypatch.setattr(nvml, "read_inventory", lambda roots: node.inventory)
        monkeypatch.setattr(nvml, "library_file", lambda: node.libraries / "libnvidia-ml.so.1")
        monkeypatch.setattr(caller, "generate", functools.partial(caller.generate, root=root))
    return node
