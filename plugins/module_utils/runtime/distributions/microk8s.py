"""MicroK8s: a snap with one unit for containerd, and one for kubelite, which has the kubelet in it."""

from __future__ import annotations

import re
from pathlib import Path
from string import Template

from ...base import versions
from ...base.errors import GpunodeError
from ...base.files import read_text
from ...host import processes, systemd
from ...host.processes import Process
from ..discovery import KUBELET_ROOT, Kubelet, Runtime, find_runtime, runtime_socket, version_of

SNAP = Path("/snap/microk8s/current")
MANIFEST = SNAP / "meta/snap.yaml"
HOME = Path("/var/snap/microk8s")
TEMPLATE = f"{HOME}/current/args/containerd-template.toml"
_CONTAINERD = "snap.microk8s.daemon-containerd.service"
_KUBELITE = "snap.microk8s.daemon-kubelite.service"


def find(forced: bool) -> tuple[Kubelet, Runtime | None] | None:
    """Removing the snap removes its directory, so there is nothing for `forced` to overrule."""
    manifest = read_text(MANIFEST)
    if manifest is None:
        return None
    data = HOME / "current"
    flags, daemon = _arguments("kubelet"), _arguments("containerd")
    name, credentials = flags.flag("--hostname-override"), flags.flag("--kubeconfig")
    admin = data / "credentials/client.config"
    # A node that joined as a worker keeps the admin's file of the cluster that it was on its own.
    controls = admin.exists() and not (data / "var/lock/clustered.lock").exists()
    kubelet = Kubelet(
        version=versions.find(manifest_value(manifest, "version")),
        running=processes.named("kubelite") is not None,
        node_name=name.lower() if name else None,
        runtime_socket=runtime_socket(flags),
        root=flags.flag("--root-dir") or KUBELET_ROOT,
        unit=_KUBELITE,
        joined=bool(credentials and Path(credentials).exists()),
        admin_kubeconfig=str(admin) if controls else None,
    )
    socket = daemon.flag("--address", "-a") or str(HOME / "common/run/containerd.sock")
    if Path(kubelet.runtime_socket).resolve() != Path(socket).resolve():
        return kubelet, find_runtime(kubelet.runtime_socket)
    containerd = str(SNAP / "bin/containerd")
    return kubelet, Runtime(
        name="containerd",
        version=version_of(containerd),
        executable=containerd,
        unit=_CONTAINERD,
        config=daemon.flag("--config", "-c") or str(data / "args/containerd.toml"),
        socket=socket,
        distribution="microk8s",
        running=_is_active(_CONTAINERD),
        data_dir=str(HOME),
    )


def manifest_value(manifest: str, key: str) -> str:
    """A top-level word of the snap's snap.yaml, or an empty text."""
    found = re.search(rf"""^{key}: *["']?([^\s"']*)""", manifest, re.MULTILINE)
    return found[1] if found else ""


def _arguments(program: str) -> Process:
    """An args file as kubelite reads it: no comment lines, no quotes, and the snap's paths filled in."""
    lines = (read_text(HOME / "current/args" / program) or "").splitlines()
    text = re.sub("[\"']", "", " ".join(line for line in lines if not line.lstrip().startswith("#")))
    directories = {"SNAP": SNAP, "SNAP_DATA": HOME / "current", "SNAP_COMMON": HOME / "common"}
    return Process(tuple(Template(text).safe_substitute(directories).split()), program, None)


def _is_active(unit: str) -> bool:
    try:
        return systemd.status(unit).active
    except GpunodeError:
        return False
