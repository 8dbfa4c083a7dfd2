"""MicroK8s 1.34 as its snap lays it out, with no snapd. kubelite is the kubelet alone."""

from pathlib import Path

from .. import disk, pki, ssh
from ..layout import FILES, Machine
from ..wait import wait_until
from . import bundling

_REVISION = "8511"
_CTR = "/snap/microk8s/current/bin/ctr --address=/var/snap/microk8s/common/run/containerd.sock"
# As snapd writes them. `stop-mode: sigterm` becomes containerd's KillMode.
_UNITS = {
    "containerd": ("", "Type=notify\nNotifyAccess=all\nKillMode=process\nRestart=always"),
    "kubelite": ("After=snap.microk8s.daemon-containerd.service", "Restart=on-failure"),
}
_UNIT = """\
[Unit]
Description=Stand-in for the snap application microk8s.daemon-{name}
{order}

[Service]
ExecStart=/snap/microk8s/current/run-daemon {name}
{settings}

[Install]
WantedBy=multi-user.target
"""
_CONTAINERD = """\
--config ${SNAP_DATA}/args/containerd.toml
--root ${SNAP_COMMON}/var/lib/containerd
--state ${SNAP_COMMON}/run/containerd
--address ${SNAP_COMMON}/run/containerd.sock
"""
_KUBELET = """\
--kubeconfig=${SNAP_DATA}/credentials/kubelet.config
--cert-dir=${SNAP_DATA}/certs
--root-dir=${SNAP_COMMON}/var/lib/kubelet
--container-runtime-endpoint=${SNAP_COMMON}/run/containerd.sock
--node-labels="microk8s.io/cluster=true"
--config=/etc/kubernetes/lab-kubelet.yaml
"""


def lay_out(machine: Machine, root: Path) -> None:
    bundling.remove_kubeadm(machine, root)
    snap, data = root / "snap/microk8s" / _REVISION, root / "var/snap/microk8s" / _REVISION
    for folder in (snap, data):
        disk.link(folder.with_name("current"), _REVISION)
    bundling.copy_programs(snap / "bin", containerd_2=machine.containerd_2)
    (snap / "bin/kubelet").replace(snap / "kubelite")
    disk.write(snap / "meta/snap.yaml", "name: microk8s\nversion: v1.34.1\nconfinement: classic\n")
    disk.write(snap / "run-daemon", FILES / "microk8s/run-daemon", 0o755)
    disk.write(data / "args/containerd-template.toml", FILES / "microk8s/containerd-template.toml", 0o660)
    disk.write(data / "args/containerd", _CONTAINERD, 0o660)
    disk.write(data / "args/kubelet", f"{_KUBELET}--node-ip={machine.address}\n", 0o660)
    disk.write(data / "credentials/kubelet.config", root / "etc/kubernetes/lab-credentials", 0o660)
    disk.write(data / "credentials/client.config", pki.kubeconfig("admin", "system:masters"), 0o660)
    disk.link(data / "opt/cni/bin", "/usr/lib/cni")
    disk.link(data / "args/cni-network", "/etc/cni/net.d")
    common = data.with_name("common")
    (common / "var/lib/kubelet").mkdir(parents=True)
    disk.link(root / "var/lib/kubelet", "/var/snap/microk8s/common/var/lib/kubelet")
    # An overlay cannot hold the upper layer of another.
    disk.link(common / "var/lib/containerd", "/var/lib/containerd")
    for name, (order, settings) in _UNITS.items():
        unit = _UNIT.format(name=name, order=order, settings=settings)
        bundling.enable_unit(root, f"snap.microk8s.daemon-{name}.service", unit)


def booted(machine: Machine) -> None:
    wait_until("containerd", lambda: not ssh.execute(machine, f"{_CTR} version", check=False).returncode)
    ssh.execute(machine, f"{_CTR} --namespace=k8s.io images import {disk.IMAGE_ARCHIVE}")
