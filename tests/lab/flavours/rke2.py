"""An RKE2 agent with containerd 1.7, as its tarball lays it out, and an admin's template."""

from pathlib import Path

from .. import disk
from ..layout import Machine
from . import rancher

_DATA = "var/lib/rancher/rke2"
_BIN = f"{_DATA}/data/v1.31.5-rke2r1-5f0c1a7e/bin"
TEMPLATE = """\
{{ template "base" . }}

# For the build jobs.
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.builder]
  runtime_type = "io.containerd.runc.v2"
"""


def lay_out(machine: Machine, root: Path) -> None:
    rancher.install(machine, root, "rke2", _BIN, kubelet="kubelet")
    disk.link(root / _DATA / "bin", f"/{_BIN}")
    for role in ("server", "agent"):
        path = f"/usr/local/lib/systemd/system/rke2-{role}.service"
        rancher.add_unit(root, path, f"rke2 {role}", enabled=role == "agent")
    options = f"token: lab-join-token\nnode-ip: {machine.address}\nnode-name: {machine.kube_name}\n"
    disk.write(root / "etc/rancher/rke2/config.yaml", options, 0o600)
    disk.write(root / _DATA / "agent/etc/containerd/config.toml.tmpl", TEMPLATE)


def booted(machine: Machine) -> None:
    rancher.import_images(machine, f"/{_BIN}/ctr")
