"""The driver's files that a container needs, for graphics and for compute, and where it must find them."""

from __future__ import annotations

import platform
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from ..base.elf import soname
from ..base.files import read_text
from ..base.paths import MissingPrerequisiteError
from ..gpu.inventory import Device
from .device_nodes import existing_nodes

# EGL's libraries for GBM and Wayland. They have versions and packages of their own.
_PLATFORM_LIBRARIES = tuple(f"libnvidia-egl-{name}.so.*.*" for name in ("gbm", "wayland", "wayland2"))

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


def _loader_mounts(prefix: Path, root: Path) -> Iterator[tuple[str, Path]]:
    """Each loader file's path in the container and on the host. `prefix` is above the driver's libraries."""
    sources = [root / "etc", prefix / "share", prefix, root / "usr/local/share", root / "usr/share"]
    for target, names in _LOADER_FILES.items():
        for name in names:
            if found := _first([source / name for source in sources]):
                yield f"{target}/{name}", found


def _xorg_mounts(version: str, library_directories: Sequence[Path], root: Path) -> Iterator[tuple[str, Path]]:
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


# No hook runs ldconfig or makes links in the container. So each library is mounted under each of its names,
# in the directories that glibc searches without a cache.

LIBRARY_DIRECTORY = f"/usr/lib/{platform.machine()}-linux-gnu"
"""Where a container has the libraries. They are in /usr/lib64 too."""
_CUDA = "libcuda.so.1"
_PROGRAMS = (
    "nvidia-smi",
    "nvidia-debugdump",
    "nvidia-persistenced",
    "nvidia-cuda-mps-control",
    "nvidia-cuda-mps-server",
    "nvidia-imex",
    "nvidia-imex-ctl",
)
# For a library's name without a version, a further name by which programs link or open it.
_ALIASES = {
    "libcuda.so": "libcuda.so",
    "libnvidia-ml.so": "libnvidia-ml.so",
    "libnvidia-opticalflow.so": "libnvidia-opticalflow.so",
    "libnvidia-vulkan-producer.so": "libnvidia-vulkan-producer.so",
    "libnvidia-allocator.so": "gbm/nvidia-drm_gbm.so",
    "libGLX_nvidia.so": "libGLX_indirect.so.0",
    "libvdpau_nvidia.so": "vdpau/libvdpau_nvidia.so.1",
}
# On the LD_LIBRARY_PATH of CUDA's images. Triton looks there for libcuda when `ldconfig -p` lacks it.
_CUDA_IMAGE_DIRECTORY = "/usr/local/nvidia/lib64"


def system_library_directories(root: Path) -> list[Path]:
    """Where the distributions' packages put the driver's 64-bit libraries."""
    multiarch = root / LIBRARY_DIRECTORY.lstrip("/")
    return [multiarch, multiarch / "nvidia/current", root / "usr/lib64"]


def driver_mounts(version: str, nvml_library: Path, root: Path) -> dict[str, Path]:
    """The host's file for each path in the container, sorted by that path."""
    library_directories = list(dict.fromkeys([nvml_library.parent, *system_library_directories(root)]))
    libraries = _libraries(version, library_directories)
    if _CUDA not in libraries:
        raise MissingPrerequisiteError(
            f"libcuda.so.{version} is neither in {nvml_library.parent} nor in a system library directory, "
            "so CUDA would fail in containers. Install the driver's CUDA library: libcuda1 on Debian, "
            "libnvidia-compute on Ubuntu, nvidia-driver-cuda-libs on RHEL."
        )
    mounts = {}
    for name, library in libraries.items():
        names = _names(name, library, version)
        directories = [LIBRARY_DIRECTORY, "/usr/lib64", *([_CUDA_IMAGE_DIRECTORY] if name == _CUDA else [])]
        mounts.update({f"{directory}/{alias}": library for directory in directories for alias in names})
    # Not PATH: a login and a systemd unit must arrive at the same spec. Where the driver has a
    # prefix of its own, /usr/bin may hold only wrappers, which do not run in a container.
    prefix = nvml_library.parent.parent
    program_directories = [prefix / "bin", root / "usr/bin", root / "usr/local/bin"]
    for name in _PROGRAMS:
        for program in _files(program_directories, name):
            mounts.setdefault(f"/usr/bin/{name}", program.resolve())
    for firmware in _files(_firmware_directories(root), f"nvidia/{version}/gsp*.bin"):
        mounts.setdefault(f"/lib/firmware/nvidia/{version}/{firmware.name}", firmware.resolve())
    mounts.update(_loader_mounts(prefix, root))
    mounts.update(_xorg_mounts(version, library_directories, root))
    return dict(sorted(mounts.items()))


def _libraries(version: str, directories: list[Path]) -> dict[str, Path]:
    """This driver version's 64-bit libraries, by soname. The first directory that has one wins."""
    libraries: dict[str, Path] = {}
    directories = [directory / below for directory in directories for below in ("", "vdpau")]
    for library in (
        *_files(directories, f"lib*.so.{version}"),
        *_files(directories, "libnvidia-nvvm70.so.*"),
    ):
        if name := soname(library):
            libraries.setdefault(name, library.resolve())
    for library in (file for pattern in _PLATFORM_LIBRARIES for file in _files(directories, pattern)):
        if name := soname(library):
            # The link outlasts an upgrade of this library, which may come without one of the driver.
            link = library.with_name(name)
            libraries.setdefault(name, link if link.is_file() else library.resolve())
    return libraries


def _names(name: str, library: Path, version: str) -> list[str]:
    """The names of the library with this soname in a container, relative to a library directory."""
    plain = f"{name.partition('.so')[0]}.so"
    names = [name, _ALIASES.get(plain, name)]
    if library.name.endswith(f".so.{version}"):
        names.append(library.name)
    if library.with_name(plain).is_symlink():
        names.append(plain)
    return names


def _firmware_directories(root: Path) -> list[Path]:
    """The kernel's own search order."""
    custom = (read_text(root / "sys/module/firmware_class/parameters/path") or "").strip("\n/")
    base, kernel = root / "lib/firmware", platform.release()
    standard = [base / "updates" / kernel, base / "updates", base / kernel, base]
    return [root / custom, *standard] if custom else standard


def _files(directories: Iterable[Path], pattern: str) -> Iterator[Path]:
    for directory in directories:
        yield from filter(Path.is_file, sorted(directory.glob(pattern)))
