"""A k3s server with containerd 2, as its install script lays it out. The control plane is the lab's."""

from pathlib import Path

from .. import disk, pki
from ..layout import Machine
from . import rancher

_DATA = "var/lib/rancher/k3s/data"
_RELEASE = f"{_DATA}/5f0c1a7e"


def lay_out(machine: Machine, root: Path) -> None:
    # k3s has no process called kubelet.
    rancher.install(machine, root, "k3s", f"{_RELEASE}/bin", kubelet="k3s-agent")
    disk.link(root / _DATA / "current", f"/{_RELEASE}")
    rancher.add_unit(
        root, "/etc/systemd/system/k3s.service", f"k3s server '--node-ip' '{machine.address}'", enabled=True
    )
    disk.write(root / "etc/systemd/system/k3s.service.env", "K3S_TOKEN='lab-join-token'\n", 0o600)
    disk.write(root / "etc/rancher/k3s/k3s.yaml", pki.kubeconfig("system:admin", "system:masters"), 0o600)


def booted(machine: Machine) -> None:
    rancher.import_images(machine, f"/{_RELEASE}/bin/ctr")
