"""What OpenGL, Vulkan, OpenCL, OptiX and an X server need in a container, besides the driver's libraries."""

from __future__ import annotations

import platform
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..gpu.inventory import Device
from .device_nodes import existing_nodes

# EGL's libraries for GBM and Wayland. They have versions and packages of their own.
PLATFORM_LIBRARIES = tuple(f"libnvidia-egl-{name}.so.*.*" for name in ("gbm", "wayland", "wayland2"))

# For each directory of a container, the files below it by which the loaders find the driver.
_LOADER_FILES = {
    "/etc": (
        "OpenCL/vendors/nvidia.icd",
        "vulkan/icd.d/nvidia_icd.json",
        f"vulkan/icd.d/nvidia_icd.{platform.machine()}.json",
        "vulkan/icd.d/nvidia_layers.json",
        "vulkan/implicit_layer.d/nvidia_layers.json",
    ),
    "/usr/share": (
        "glvnd/egl_vendor.d/10_nvidia.json",
        "egl/egl_external_platform.d/09_nvidia_wayland2.json",
        "egl/egl_external_platform.d/10_nvidia_wayland.json",
        "egl/egl_external_platform.d/15_nvidia_gbm.json",
        "nvidia/nvoptix.bin",
        "X11/xorg.conf.d/10-nvidia.conf",
        "X11/xorg.conf.d/nvidia-drm-outputclass.conf",
    ),
}
# Where the X servers of Debian-like and Red Hat-like systems look.
_XORG_MODULES = ("usr/lib/xorg/modules", "usr/lib64/xorg/modules")


def loader_mounts(prefix: Path, root: Path) -> Iterator[tuple[str, Path]]:
    """Each loader file's path in the container and on the host. `prefix` is above the driver's libraries."""
    sources = [root / "etc", prefix / "share", prefix, root / "usr/local/share", root / "usr/share"]
    for target, names in _LOADER_FILES.items():
        for name in names:
            if found := _first([source / name for source in sources]):
                yield f"{target}/{name}", found


def xorg_mounts(version: str, library_directories: Sequence[Path], root: Path) -> Iterator[tuple[str, Path]]:
    """Each X server module's path in the container and on the host."""
    trees = [
        *(directory / "xorg/modules" for directory in library_directories),
        *(root / m for m in _XORG_MODULES),
    ]
    # The packages of Ubuntu and of Debian keep them outside of those trees.
    apart = [
        *(directory / "nvidia/xorg" for directory in library_directories),
        root / "usr/lib/nvidia/current",
    ]
    glx = "libglxserver_nvidia.so"
    for kind, names in (("drivers", ["nvidia_drv.so"]), ("extensions", [f"{glx}.{version}", glx])):
        directories = [*apart, *(tree / below / kind for tree in trees for below in ("", "updates"))]
        if found := _first([directory / names[0] for directory in directories]):
            yield from ((f"/{tree}/{kind}/{name}", found) for tree in _XORG_MODULES for name in names)


def drm_nodes(device: Device, root: Path) -> list[str]:
    """The GPU's nodes in /dev/dri, which exist while nvidia-drm is loaded.

    They stand for the whole GPU, so a MIG device gets them only if its profile is one for graphics.
    """
    if device.mig and "+gfx" not in device.mig.profile:
        return []
    listed = sorted((root / "sys/bus/pci/devices" / device.gpu.pci_address).glob("drm/*"))
    return [node.path for entry in listed for node in existing_nodes(f"/dev/dri/{entry.name}", root)]


def _first(candidates: Sequence[Path]) -> Path | None:
    return next((path.resolve() for path in candidates if path.is_file()), None)
