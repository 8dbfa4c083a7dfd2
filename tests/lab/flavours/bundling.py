"""Turning a kubeadm worker's disk into that of a distribution which brings containerd and the kubelet."""

from pathlib import Path

from .. import debian, disk, kubernetes
from ..layout import Machine

PROGRAMS = ("containerd", "containerd-shim-runc-v2", "ctr", "kubelet")


def copy_programs(folder: Path, *, containerd_2: bool, kubelet: str = "kubelet") -> None:
    """The real ones, with the kubelet under the name that the distribution has for it."""
    layers = [kubernetes.binaries() / "node", debian.base_root()]
    if containerd_2:
        layers.insert(0, debian.containerd_2_layer())
    for name in PROGRAMS:
        source = next(path for layer in layers if (path := layer / "usr/bin" / name).exists())
        disk.write(folder / (kubelet if name == "kubelet" else name), source, 0o755)


def remove_kubeadm(machine: Machine, root: Path) -> None:
    """The kubelet's config and credentials stay, as lab-kubelet.yaml and lab-credentials."""
    for path in (*(f"usr/bin/{name}" for name in PROGRAMS), "usr/lib/systemd/system/containerd.service"):
        disk.hide(root / path)
    for path in (
        "etc/containerd/config.toml",
        "etc/systemd/system/multi-user.target.wants/kubelet.service",
        "usr/lib/systemd/system/kubelet.service",
    ):
        (root / path).unlink()
    (machine.folder / "kubelet/kubeadm-flags.env").unlink()
    (machine.folder / "kubelet/config.yaml").replace(root / "etc/kubernetes/lab-kubelet.yaml")
    (root / "etc/kubernetes/kubelet.conf").replace(root / "etc/kubernetes/lab-credentials")


def enable_unit(root: Path, name: str, text: str) -> None:
    disk.write(root / "etc/systemd/system" / name, text)
    disk.link(root / "etc/systemd/system/multi-user.target.wants" / name, f"/etc/systemd/system/{name}")
