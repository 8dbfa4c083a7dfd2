"""The disk that the stand-ins for k3s and RKE2 share. program.py is the stand-in itself."""

from pathlib import Path

from ... import disk, ssh
from ...layout import Machine
from .. import bundling

_HERE = Path(__file__).parent
_SOCKET = "/run/k3s/containerd/containerd.sock"
_UNIT = """\
[Unit]
Description=Stand-in for {command}
# The real ones wait 5 s, and so never reach the start limit.
StartLimitIntervalSec=0

[Service]
Type=notify
EnvironmentFile=-/etc/default/%N
EnvironmentFile=-/etc/sysconfig/%N
EnvironmentFile=-{path}.env
# The real ones load kernel modules here.
ExecStartPre=sleep 0.5
ExecStart=/usr/local/bin/{command}
KillMode=process
Delegate=yes
TimeoutStartSec=0
Restart=always
RestartSec=1

[Install]
WantedBy=multi-user.target
"""


def install(machine: Machine, root: Path, program: str, bin_folder: str, kubelet: str) -> None:
    """Move containerd and the kubelet, under the name `kubelet`, from the system into the distribution."""
    bundling.copy_programs(root / bin_folder, containerd_2=machine.containerd_2, kubelet=kubelet)
    bundling.remove_kubeadm(machine, root)
    disk.write(root / "usr/local/bin" / program, _HERE / "program.py", 0o755)
    # An overlay cannot hold the upper layer of another.
    disk.link(root / f"var/lib/rancher/{program}/agent/containerd", "/var/lib/containerd")


def add_unit(root: Path, path: str, command: str, *, enabled: bool) -> None:
    disk.write(root / path.lstrip("/"), _UNIT.format(command=command, path=path))
    if enabled:
        disk.link(root / "etc/systemd/system/multi-user.target.wants" / Path(path).name, path)


def import_images(machine: Machine, ctr: str) -> None:
    ssh.execute(machine, f"{ctr} --address={_SOCKET} --namespace=k8s.io images import {disk.IMAGE_ARCHIVE}")
