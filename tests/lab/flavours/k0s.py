"""A k0s 1.34 worker with an admin's drop-in. files/k0s/k0s.py is the stand-in for the program."""

from pathlib import Path

from .. import disk, ssh
from ..layout import FILES, Machine
from ..wait import wait_until
from . import bundling

# What the real program has packed inside it. The link `current` says which release it is.
PACKED = "/usr/local/lib/k0s-packed"
_UNIT = """\
[Unit]
Description=Stand-in for k0s

[Service]
ExecStart=/usr/local/bin/k0s worker "--kubelet-extra-args=--node-ip={address} --hostname-override={name}"
KillMode=process
Delegate=yes
Restart=always
RestartSec=3

[Install]
WantedBy=multi-user.target
"""


def lay_out(machine: Machine, root: Path) -> None:
    bundling.remove_kubeadm(machine, root)
    packed = root / PACKED.lstrip("/")
    bundling.copy_programs(packed / "1.34", containerd_2=False)
    bundling.copy_programs(packed / "1.36", containerd_2=True)
    disk.link(packed / "current", "1.34")
    disk.write(root / "usr/local/bin/k0s", FILES / "k0s/k0s.py", 0o755)
    disk.write(root / "etc/k0s/containerd.d/site.toml", FILES / "k0s/site.toml")
    disk.link(root / "opt/cni/bin", "/usr/lib/cni")
    # An overlay cannot hold the upper layer of another.
    disk.link(root / "var/lib/k0s/containerd", "/var/lib/containerd")
    unit = _UNIT.format(address=machine.address, name=machine.kube_name)
    bundling.enable_unit(root, "k0sworker.service", unit)


def booted(machine: Machine) -> None:
    wait_until(
        "k0s's containerd", lambda: not ssh.execute(machine, "k0s ctr version", check=False).returncode
    )
    ssh.execute(machine, f"k0s ctr images import {disk.IMAGE_ARCHIVE}")
