"""The driver's device nodes. devtmpfs does not supply them, so they are missing after a boot."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from ..base.errors import GpunodeError
from ..base.files import link_atomically, make_directory, read_text
from ..gpu.inventory import Device
from ..host import selinux

CONTROL = "/dev/nvidiactl"
UVM = "/dev/nvidia-uvm"
# A process without CAP_SYS_ADMIN sees all of a GPU's MIG instances only if it can open this.
MIG_MONITOR = "/dev/nvidia-caps/nvidia-cap2"

# Each node that all GPUs share: its minor, and its driver's names in /proc/devices.
_NVIDIA = ("nvidia", "nvidia-frontend")
SHARED_NODES = {
    CONTROL: (255, _NVIDIA),
    UVM: (0, ("nvidia-uvm",)),
    "/dev/nvidia-uvm-tools": (1, ("nvidia-uvm",)),
    "/dev/nvidia-modeset": (254, ("nvidia-modeset",)),
}
_CAP_MODE = 0o444  # The driver's default for a MIG instance's nodes.


@dataclass(frozen=True)
class DeviceNode:
    path: str
    major: int
    minor: int
    mode: int | None = None  # None leaves owner and mode to the nvidia module's parameters.

    @property
    def link(self) -> str:
        """Without this link, `systemctl daemon-reload` can take the device from a running container."""
        return f"/dev/char/{self.major}:{self.minor}"


def gpu_node(minor: int) -> str:
    return f"/dev/nvidia{minor}"


def _cap_node(minor: int) -> str:
    return f"/dev/nvidia-caps/nvidia-cap{minor}"


def nodes_of(device: Device) -> list[str]:
    """The nodes that give this GPU or MIG device, apart from those that all share."""
    if device.mig is None:
        return [gpu_node(device.gpu.minor)]
    if device.mig.cap_minors is None:
        raise GpunodeError(
            f"The device nodes of MIG device {device.index} ({device.uuid}) are unknown, because "
            "/proc/driver/nvidia-caps/mig-minors does not list it. Check that this process can read it."
        )
    return [gpu_node(device.gpu.minor), *map(_cap_node, device.mig.cap_minors)]


def gives_a_gpu(path: str) -> bool:
    """Whether a node belongs to one GPU or MIG instance."""
    return re.search(r"/dev/nvidia(-caps/nvidia-cap)?\d+$", path) is not None


def _probed_minors(root: Path) -> set[int]:
    """The minors of the GPUs that the kernel module has taken, learnt without NVML."""
    texts = (read_text(path) or "" for path in root.glob("proc/driver/nvidia/gpus/*/information"))
    return {int(minor) for text in texts for minor in re.findall(r"^Device Minor:\s+(\d+)", text, re.M)}


def wanted_nodes(minors: Iterable[int], root: Path) -> list[DeviceNode]:
    """The shared nodes and those of these GPUs, as far as their kernel modules are loaded."""
    known = majors(root)
    candidates = {**SHARED_NODES, **{gpu_node(minor): (minor, _NVIDIA) for minor in sorted(minors)}}
    nodes = []
    for path, (minor, drivers) in candidates.items():
        major = next((known[driver] for driver in drivers if driver in known), None)
        if major is not None:
            nodes.append(DeviceNode(path, major, minor))
    return nodes


def cap_nodes(minors: Iterable[int], root: Path) -> list[DeviceNode]:
    """The nodes with these minors, and those of MIG's config, monitor and every instance.

    NVML makes them on first use, but not for the plugin, which has no capability.
    """
    modes = dict.fromkeys(minors, _CAP_MODE)
    capabilities = root / "proc/driver/nvidia/capabilities"
    shared = [capabilities / "mig/config", capabilities / "mig/monitor"]
    for path in (*shared, *capabilities.glob("gpu*/mig/**/access")):
        settings = _device_file_settings(read_text(path))
        if "Minor" in settings:
            modes[settings["Minor"]] = settings.get("Mode", _CAP_MODE)
    major = majors(root).get("nvidia-caps")
    return (
        [DeviceNode(_cap_node(minor), major, minor, modes[minor]) for minor in sorted(modes)] if major else []
    )


def probed_nodes(root: Path) -> list[DeviceNode]:
    """Every node that the kernel module tells of by itself."""
    return wanted_nodes(_probed_minors(root), root) + cap_nodes((), root)


def existing_nodes(pattern: str, root: Path) -> list[DeviceNode]:
    """The character devices that match a pattern such as /dev/nvidia-fs*."""
    found = ((path, path.lstat()) for path in sorted(root.glob(pattern.lstrip("/"))))
    return [
        DeviceNode(f"/{path.relative_to(root)}", os.major(status.st_rdev), os.minor(status.st_rdev))
        for path, status in found
        if stat.S_ISCHR(status.st_mode)
    ]


def repair(nodes: Iterable[DeviceNode], root: Path, *, dry_run: bool) -> list[str]:
    """Make the nodes and links that are missing or have stale numbers. Returns their paths.

    Every node also gets its SELinux label, which the policy gives at creation to only a few names.
    """
    made, present = [], []
    for node in nodes:
        path, link = root / node.path.lstrip("/"), root / node.link.lstrip("/")
        present.append(path)
        try:
            if not _is_node(path, node):
                made.append(node.path)
                if not dry_run:
                    _make(path, node, root)
            if link.resolve() != path.resolve():
                made.append(node.link)
                if not dry_run:
                    link_atomically(link, f"../{node.path.removeprefix('/dev/')}")
        except OSError as error:
            raise GpunodeError(
                f"Cannot create {node.path} and {node.link}: {error.strerror}. "
                "This needs root, with CAP_MKNOD and a writable /dev."
            ) from error
    if not dry_run:
        selinux.relabel(present, root)
    return made


def majors(root: Path) -> dict[str, int]:
    registered = (read_text(root / "proc/devices") or "").partition("Block devices:")[0]
    return {name: int(major) for major, name in re.findall(r"^ *(\d+) (\S+)$", registered, re.M)}


def _device_file_settings(text: str | None) -> dict[str, int]:
    return {key: int(value) for key, value in re.findall(r"^DeviceFile(\w+): (\d+)$", text or "", re.M)}


def _is_node(path: Path, node: DeviceNode) -> bool:
    try:
        found = path.lstat()
    except FileNotFoundError:
        return False
    return stat.S_ISCHR(found.st_mode) and found.st_rdev == os.makedev(node.major, node.minor)


def _make(path: Path, node: DeviceNode, root: Path) -> None:
    if node.mode is not None:
        params = {"Mode": node.mode}
    elif node.path.startswith(UVM):
        params = {}
    else:  # The admin may restrict these nodes through the nvidia module's parameters.
        params = _device_file_settings(read_text(root / "proc/driver/nvidia/params"))
    make_directory(path.parent)
    temporary = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        os.mknod(temporary, stat.S_IFCHR, os.makedev(node.major, node.minor))
        os.chown(temporary, params.get("UID", -1), params.get("GID", -1))
        temporary.chmod(params.get("Mode", 0o666))
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
