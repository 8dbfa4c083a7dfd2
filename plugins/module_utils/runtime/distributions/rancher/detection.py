"""The kubelet and the runtime of a node with k3s or RKE2."""

from __future__ import annotations

import socket
from pathlib import Path

from ....base import versions
from ....base.files import read_text
from ....host import processes
from ... import discovery
from ...discovery import Kubelet, Runtime
from . import service as services
from .service import RancherService

# RKE2 uses k3s's directory.
SOCKET = "/run/k3s/containerd/containerd.sock"
_DOCKER_SOCKET = "/run/k3s/cri-dockerd/cri-dockerd.sock"


def find(program: str, forced: bool) -> tuple[Kubelet, Runtime | None] | None:
    # RKE2 installs a unit for each role, and enables neither.
    candidates = services.installed(program)
    service = max(candidates, key=lambda each: (each.running, each.enabled), default=None)
    if service is None:
        return None
    joined = (service.data_dir / "agent/kubelet.kubeconfig").exists()
    if joined and not (service.running or service.enabled or forced):
        return None
    kubelet = _kubelet(service, joined)
    if service.switch("disable-agent"):
        return kubelet, None
    if service.switch("docker"):
        docker = Runtime("docker", None, "cri-dockerd", service.unit, None, kubelet.runtime_socket)
        return kubelet, docker
    if kubelet.runtime_socket != SOCKET:
        return kubelet, discovery.find_runtime(kubelet.runtime_socket)
    return kubelet, _bundled(service, kubelet)


def _kubelet(service: RancherService, joined: bool) -> Kubelet:
    # k3s runs the kubelet inside its own process. RKE2's is a child, whose flags have the last word.
    child = processes.named("kubelet") if service.running else None
    if child and child.unit != service.unit:
        child = None
    extra = [f"--{setting.value.lstrip('-')}" for setting in service.settings("kubelet-arg")]
    flags = child or processes.Process(tuple(extra), service.executable, service.unit)
    name = flags.flag("--hostname-override") or _node_name(service)
    endpoint = service.option("container-runtime-endpoint") or SOCKET
    return Kubelet(
        version=discovery.version_of(flags.executable),
        running=service.running and not service.switch("disable-agent"),
        node_name=name.strip().lower() if name else None,
        runtime_socket=_DOCKER_SOCKET if service.switch("docker") else endpoint.removeprefix("unix://"),
        root=flags.flag("--root-dir") or discovery.KUBELET_ROOT,
        unit=service.unit,
        joined=joined,
        admin_kubeconfig=_admin_kubeconfig(service),
    )


def _node_name(service: RancherService) -> str | None:
    name = service.option("node-name")
    if service.switch("with-node-id") and (node_id := read_text(services.CONFIG_ROOT / "node/id")):
        return f"{name or socket.gethostname()}-{node_id.strip()}"
    return name


def _admin_kubeconfig(service: RancherService) -> str | None:
    usual = services.CONFIG_ROOT / service.program / f"{service.program}.yaml"
    path = Path("/", service.option("write-kubeconfig") or usual)
    return str(path) if service.is_server and path.exists() else None


def _bundled(service: RancherService, kubelet: Kubelet) -> Runtime:
    data = service.data_dir
    # k3s unpacks nothing into a data-dir if the usual directory has its programs already.
    directories = [data / "data/current/bin", Path("/var/lib/rancher/k3s/data/current/bin")]
    binaries = [
        directory / "containerd"
        for directory in (directories if service.program == "k3s" else [data / "bin"])
    ]
    binary = next((path for path in binaries if path.exists()), binaries[0])
    return Runtime(
        name="containerd",
        version=discovery.version_of(str(binary)) or oldest_containerd(kubelet.version),
        executable=str(binary),
        unit=service.unit,
        config=str(data / "agent/etc/containerd/config.toml"),
        socket=SOCKET,
        distribution=service.program,
        running=service.running and processes.listening_on(SOCKET) is not None,
        data_dir=str(data),
    )


def oldest_containerd(release: str | None) -> str | None:
    """The generation that a release brings. Its binary is unpacked only at the first start."""
    if release is None:
        return None
    key = versions.key(release)
    if key >= (1, 32, 2) or (1, 31, 6) <= key < (1, 32):
        return "2.0"
    return "1.7" if key >= (1, 28) else "1.6"
