"""A worker before `kubeadm join`: the kubelet is installed and enabled, and exits for want of its config."""

import shutil
from pathlib import Path

from .. import ssh
from ..layout import Machine

_HELD_BACK = "usr/local/share/lab-join"


def lay_out(machine: Machine, root: Path) -> None:
    held = root / _HELD_BACK
    shutil.copytree(machine.folder / "kubelet", held / "var/lib/kubelet")
    for file in (machine.folder / "kubelet").iterdir():
        file.unlink()
    (held / "etc").mkdir()
    (root / "etc/kubernetes").rename(held / "etc/kubernetes")
    # The packaged unit waits as long, and a kubelet that starts every second would load the host.
    (root / "etc/systemd/system/kubelet.service.d").mkdir()
    (root / "etc/systemd/system/kubelet.service.d/lab.conf").write_text("[Service]\nRestartSec=10\n")


def join(machine: Machine) -> None:
    """Do what `kubeadm join` does to the node."""
    copies = [f"cp -rT /{_HELD_BACK}/{folder} /{folder}" for folder in ("etc/kubernetes", "var/lib/kubelet")]
    ssh.execute(machine, " && ".join([*copies, "systemctl restart kubelet"]))
