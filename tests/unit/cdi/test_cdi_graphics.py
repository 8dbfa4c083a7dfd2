"""What the built-in generator gives a container for graphics and video, as nvidia-ctk 1.20.0 does."""

import json
import os
import platform
import stat
from dataclasses import replace
from pathlib import Path

import pytest

from gpunode.module_utils.cdi.registry import resolvable_devices
from gpunode.module_utils.gpu.inventory import MigDevice
from lab.sim import DRIVER_VERSION
from lab.sim.compiler import shared_library

MULTIARCH = f"usr/lib/{platform.machine()}-linux-gnu"
GLX_SERVER = f"libglxserver_nvidia.so.{DRIVER_VERSION}"


def mounts(node):
    node.generate()
    spec = json.loads((node.specs / "k8s.device-plugin.nvidia.com-gpu.json").read_text())
    return {mount["containerPath"]: Path(mount["hostPath"]) for mount in spec["containerEdits"]["mounts"]}


def install(node, name):
    path = node.root / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    return path


def library(node, name, soname):
    return shared_library(node.root / MULTIARCH / name, soname, node.root / "empty.c")


def load_drm(node, pci_address, number):
    """As the kernel does it. sysfs also lists a control device, which has no node."""
    for name in (f"card{number}", f"renderD{128 + number}", f"controlD{64 + number}"):
        (node.root / "sys/bus/pci/devices" / pci_address / "drm" / name).mkdir(parents=True)
    (node.root / "dev/dri").mkdir(exist_ok=True)
    for name, minor in ((f"card{number}", number), (f"renderD{128 + number}", 128 + number)):
        os.mknod(node.root / "dev/dri" / name, stat.S_IFCHR, os.makedev(226, minor))


def test_a_gpu_gets_its_own_drm_nodes_and_no_other_cards(node):
    first, second, third = node.inventory.gpus[:3]
    load_drm(node, "0000:ff:00.0", 0)  # The mainboard's VGA chip.
    load_drm(node, first.pci_address, 2)
    load_drm(node, second.pci_address, 1)

    node.generate()

    defined = resolvable_devices([node.specs])
    assert defined["nvidia.com/gpu=0"] == {
        f"/dev/nvidia{first.minor}",
        "/dev/dri/card2",
        "/dev/dri/renderD130",
    }
    assert defined["nvidia.com/gpu=2"] == {f"/dev/nvidia{third.minor}"}
    assert {"/dev/dri/card0", "/dev/dri/card1"} & defined["nvidia.com/gpu=all"] == {"/dev/dri/card1"}
    assert (node.root / "dev/char/226:130").resolve() == node.root / "dev/dri/renderD130"


@pytest.mark.parametrize(("profile", "draws"), [("1g.24gb+gfx", True), ("1g.24gb", False)])
def test_a_mig_device_gets_them_only_with_a_graphics_profile(node, profile, draws):
    gpu = node.inventory.gpus[0]
    mig = MigDevice(0, "MIG-0", profile, 7, 0, 9984, 16, 1, 1, cap_minors=(336, 337))
    node.inventory = replace(node.inventory, gpus=(replace(gpu, mig_mode="enabled", mig_devices=(mig,)),))
    load_drm(node, gpu.pci_address, 1)

    node.generate()

    assert ("/dev/dri/renderD129" in resolvable_devices([node.specs])["nvidia.com/gpu=MIG-0"]) == draws


@pytest.mark.parametrize(
    ("file", "soname", "name"),
    [
        ("vdpau/libvdpau_nvidia", "libvdpau_nvidia.so.1", "vdpau/libvdpau_nvidia.so.1"),
        ("nvidia/current/libvdpau_nvidia", "libvdpau_nvidia.so.1", "vdpau/libvdpau_nvidia.so.1"),
        ("libnvidia-allocator", "libnvidia-allocator.so.1", "gbm/nvidia-drm_gbm.so"),
        ("libGLX_nvidia", "libGLX_nvidia.so.0", "libGLX_indirect.so.0"),
        ("libnvidia-opticalflow", "libnvidia-opticalflow.so.1", "libnvidia-opticalflow.so"),
        (
            "libnvidia-vulkan-producer",
            f"libnvidia-vulkan-producer.so.{DRIVER_VERSION}",
            "libnvidia-vulkan-producer.so",
        ),
    ],
)
def test_a_library_has_the_name_by_which_its_loader_opens_it(node, file, soname, name):
    path = library(node, f"{file}.so.{DRIVER_VERSION}", soname)

    found = mounts(node)

    assert (
        found[f"/{MULTIARCH}/{name}"] == found[f"/usr/lib64/{name}"] == found[f"/usr/lib64/{soname}"] == path
    )


def test_a_library_has_its_name_without_a_version_where_the_host_has_it(node):
    encoder = library(node, f"libnvidia-encode.so.{DRIVER_VERSION}", "libnvidia-encode.so.1")
    assert "/usr/lib64/libnvidia-encode.so" not in mounts(node)

    encoder.with_name("libnvidia-encode.so").symlink_to("libnvidia-encode.so.1")

    assert mounts(node)["/usr/lib64/libnvidia-encode.so"] == encoder


@pytest.mark.parametrize("name", ["gbm", "wayland", "wayland2"])
def test_the_spec_outlasts_an_upgrade_of_a_platform_library(node, name):
    soname = f"libnvidia-egl-{name}.so.1"
    old = library(node, f"{soname}.1.13", soname)
    before = mounts(node)

    old.unlink()
    new = library(node, f"{soname}.1.19", soname)

    assert before[f"/{MULTIARCH}/{soname}"].resolve() == new
    assert mounts(node) == before


def test_loader_files_and_programs_are_where_an_image_looks(node):
    same = (
        "etc/OpenCL/vendors/nvidia.icd",
        "usr/share/glvnd/egl_vendor.d/10_nvidia.json",
        "usr/share/egl/egl_external_platform.d/09_nvidia_wayland2.json",
        "usr/share/egl/egl_external_platform.d/10_nvidia_wayland.json",
        "usr/share/egl/egl_external_platform.d/15_nvidia_gbm.json",
        "usr/share/nvidia/nvoptix.bin",
        "usr/share/X11/xorg.conf.d/10-nvidia.conf",
        "usr/share/X11/xorg.conf.d/nvidia-drm-outputclass.conf",
        "usr/bin/nvidia-imex",
        "usr/bin/nvidia-imex-ctl",
        "usr/bin/nvidia-persistenced",
    )
    vulkan = ("icd.d/nvidia_icd.json", f"icd.d/nvidia_icd.{platform.machine()}.json")
    expected = {f"/{name}": install(node, name) for name in same}
    for name in (*vulkan, "implicit_layer.d/nvidia_layers.json"):
        expected[f"/etc/vulkan/{name}"] = install(node, f"usr/share/vulkan/{name}")
    mesa = install(node, "usr/share/glvnd/egl_vendor.d/50_mesa.json")

    found = mounts(node)

    assert {name: found.get(name) for name in expected} == expected
    assert mesa not in found.values()


def test_loader_files_are_found_under_the_drivers_own_prefix(node):
    icd = install(node, "usr/local/nvidia/share/vulkan/icd.d/nvidia_icd.json")
    node.libraries = node.libraries.rename(node.root / "usr/local/nvidia/lib64")

    assert mounts(node)["/etc/vulkan/icd.d/nvidia_icd.json"] == icd


@pytest.mark.parametrize(
    ("drivers", "extensions"),
    [
        (f"{MULTIARCH}/nvidia/xorg",) * 2,
        ("usr/lib/nvidia/current",) * 2,
        ("usr/lib64/xorg/modules/drivers", "usr/lib64/xorg/modules/extensions"),
    ],
    ids=["Ubuntu", "Debian", "RHEL"],
)
def test_xorg_modules_are_where_either_family_of_images_looks(node, drivers, extensions):
    driver, glx = install(node, f"{drivers}/nvidia_drv.so"), install(node, f"{extensions}/{GLX_SERVER}")

    found = mounts(node)

    for modules in ("/usr/lib/xorg/modules", "/usr/lib64/xorg/modules"):
        assert found[f"{modules}/drivers/nvidia_drv.so"] == driver
        assert found[f"{modules}/extensions/libglxserver_nvidia.so"] == glx
