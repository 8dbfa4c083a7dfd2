"""The disk that the stand-ins for k3s and RKE2 share. program.py is the stand-in itself."""

import os
import stat
from pathlib import Path

from ... import debian, disk, kubernetes, pki, ssh
from ...layout import Machine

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
    layers = [kubernetes.binaries() / "node", debian.base_root()]
    if machine.containerd_2:
        layers.insert(0, debian.containerd_2_layer())
    for name in ("containerd", "containerd-shim-runc-v2", "ctr", "kubelet"):
        source = next(path for layer in layers if (path := layer / "usr/bin" / name).exists())
        disk.write(root / bin_folder / (kubelet if name == "kubelet" else name), source, 0o755)
        _hide(root / "usr/bin" / name)
    for path in (
        "etc/containerd/config.toml",
        "etc/kubernetes/kubelet.conf",
        "etc/systemd/system/multi-user.target.wants/kubelet.service",
        "usr/lib/systemd/system/kubelet.service",
    ):
        (root / path).unlink()
    _hide(root / "usr/lib/systemd/system/containerd.service")
    (machine.folder / "kubelet/kubeadm-flags.env").unlink()
    (machine.folder / "kubelet/config.yaml").replace(root / "etc/kubernetes/lab-kubelet.yaml")
    # What the real ones get from a server in return for the token.
    credentials = pki.kubeconfig(f"system:node:{machine.kube_name}", "system:nodes")
    disk.write(root / "etc/kubernetes/lab-credentials", credentials, 0o600)
    disk.write(root / "usr/local/bin" / program, _HERE / "program.py", 0o755)
    # An overlay cannot hold the upper layer of another.
    disk.link(root / f"var/lib/rancher/{program}/agent/containerd", "/var/lib/containerd")


def add_unit(root: Path, path: str, command: str, *, enabled: bool) -> None:
    disk.write(root / path.lstrip("/"), _UNIT.format(command=command, path=path))
    if enabled:
        disk.link(root / "etc/systemd/system/multi-user.target.wants" / Path(path).name, path)


def import_images(machine: Machine, ctr: str) -> None:
    ssh.execute(machine, f"{ctr} --address={_SOCKET} --namespace=k8s.io images import {disk.IMAGE_ARCHIVE}")


def _hide(path: Path) -> None:
    """Make an overlay's whiteout."""
    path.parent.mkdir(parents=True, exist_ok=True)
    os.mknod(path, stat.S_IFCHR, 0)
