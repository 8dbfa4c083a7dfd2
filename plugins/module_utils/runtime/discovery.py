"""Finds a kubelet that runs on its own, the container runtime behind a socket, and that runtime's program
and unit.
"""

from __future__ import annotations

import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from ..base import versions
from ..base.errors import GpunodeError
from ..base.files import read_text
from ..base.paths import CONTAINERD_CONFIG, KUBELET_SOCKET, POD_RESOURCES_SOCKET
from ..base.process import run, search_path
from ..host import processes, systemd, unit_command
from .config_files import expanded

_START_SECONDS = 300


def find_program(executable: str | None, usual: str) -> str | None:
    """The named binary, which has to exist, or else the usual one on PATH, if there is one."""
    found = shutil.which(expanded(executable or usual), path=search_path())
    if executable and not found:
        raise GpunodeError(f"{executable} is not a program on the node. Correct the option `executable`.")
    return found


def show(unit: str, runtime: str, *more: str) -> str:
    """Id, ActiveState, KillMode and more, of a unit that has to be there."""
    shown = systemd.show(unit, "Id", "LoadState", "ActiveState", "KillMode", *more)
    if (state := systemd.parse(shown)["LoadState"]) != "loaded":
        raise GpunodeError(
            f"The systemd unit {unit} is {state}. Set `service` to the unit that runs {runtime}."
        )
    return shown


def restart(unit: str) -> None:
    # A daemon that crashed in a loop may have used up its start limit.
    systemd.control("reset-failed", unit, check=False)
    systemd.control("restart", unit, timeout=_START_SECONDS)


KUBELET_ROOT = "/var/lib/kubelet"
SOCKETS = {"containerd": "/run/containerd/containerd.sock", "crio": "/var/run/crio/crio.sock"}
_CONFIGS = {"containerd": CONTAINERD_CONFIG, "crio": "/etc/crio/crio.conf"}
# The first releases that take CDI devices in their own CRI field.
_CDI_FIELD = {"containerd": (1, 7, 2), "crio": (1, 28)}
# Where kubeadm and kubespray, then kOps and the cloud images, keep the kubelet's files.
_USUAL_CONFIGS = (f"{KUBELET_ROOT}/config.yaml", "/etc/kubernetes/kubelet-config.yaml")
_USUAL_CREDENTIALS = ("/etc/kubernetes/kubelet.conf", f"{KUBELET_ROOT}/kubeconfig")
_ADMIN_KUBECONFIG = "/etc/kubernetes/admin.conf"
# The kubelet's config is YAML or JSON, and a bare node has no YAML parser.
_ENDPOINT_KEY = re.compile(r"""^[^#\n]*?\bcontainerRuntimeEndpoint["']?\s*:[ \t]*["']?([^\s"',}#]+)""", re.M)
_ENDPOINT_FLAG = re.compile(r"""^[^#\n]*?(--container-runtime-endpoint=[^\s"']+)""", re.M)


@dataclass(frozen=True)
class Kubelet:
    version: str | None
    running: bool
    node_name: str | None
    """The name that it was told to register, if it was told one."""
    runtime_socket: str
    root: str = KUBELET_ROOT
    unit: str = "kubelet.service"
    joined: bool = True
    """Whether it has credentials for a cluster."""
    admin_kubeconfig: str | None = None


@dataclass(frozen=True)
class Runtime:
    name: str
    version: str | None
    executable: str
    unit: str | None
    """The unit whose restart restarts the runtime."""
    config: str | None
    socket: str = SOCKETS["containerd"]
    distribution: str | None = None
    """The Kubernetes distribution that brings this runtime and writes its config."""
    running: bool = True
    data_dir: str | None = None
    program: str | None = None
    """The distribution's own program."""


def find_kubelet() -> Kubelet | None:
    running = processes.named("kubelet")
    process = running or _as_it_would_start()
    if process is None:
        return None
    name, credentials = process.flag("--hostname-override"), process.flag("--kubeconfig")
    return Kubelet(
        version=version_of(process.executable),
        running=running is not None,
        node_name=name.strip().lower() if name else None,
        runtime_socket=runtime_socket(process),
        root=_root_dir(process if running else _unit_process(process.executable)),
        unit=process.unit or Kubelet.unit,
        joined=bool(credentials and Path(credentials).exists()),
        admin_kubeconfig=_ADMIN_KUBECONFIG if Path(_ADMIN_KUBECONFIG).exists() else None,
    )


def link_targets(kubelet: Kubelet) -> list[str]:
    """Where device-plugins and pod-resources are, once links are followed."""
    directories = (KUBELET_SOCKET.parent, Path(kubelet.root, POD_RESOURCES_SOCKET.parent.name))
    return [os.path.realpath(directory) for directory in directories]


def _root_dir(kubelet: processes.Process) -> str:
    """A relative path starts at /, where systemd runs a service."""
    return os.path.normpath(Path("/", kubelet.flag("--root-dir") or KUBELET_ROOT))


def _unit_process(executable: str) -> processes.Process:
    """A stopped kubelet with the flags of its unit, which outlast `kubeadm reset`."""
    try:
        argv = unit_command.read(Kubelet.unit).argv
    except GpunodeError:
        argv = ()
    return processes.Process(argv, executable, Kubelet.unit)


def _as_it_would_start() -> processes.Process | None:
    executable = shutil.which("kubelet", path=search_path())
    if executable is None:
        return None
    argv = [executable, *_ENDPOINT_FLAG.findall(read_text(Path(KUBELET_ROOT, "kubeadm-flags.env")) or "")]
    for flag, paths in (("--config", _USUAL_CONFIGS), ("--kubeconfig", _USUAL_CREDENTIALS)):
        argv += [f"{flag}={path}" for path in reversed(paths) if Path(path).exists()]
    return processes.Process(tuple(argv), executable, None)


def runtime_socket(kubelet: processes.Process) -> str:
    """A flag beats the drop-in files, which beat the config file."""
    config, drop_ins = kubelet.flag("--config"), kubelet.flag("--config-dir")
    files = [Path(config)] if config else []
    files += sorted(Path(drop_ins).rglob("*.conf")) if drop_ins else []
    endpoints = [SOCKETS["containerd"]]
    for file in files:
        endpoints += _ENDPOINT_KEY.findall(read_text(file) or "")
    return (kubelet.flag("--container-runtime-endpoint") or endpoints[-1]).removeprefix("unix://")


def find_runtime(socket_path: str) -> Runtime | None:
    """The runtime that answers on a socket, whatever else is installed."""
    process = processes.listening_on(socket_path)
    if process is None:
        return None
    name = Path(process.executable).name
    config = process.flag("--config", "-config", "-c") or _CONFIGS[name] if name in _CONFIGS else None
    version = version_of(process.executable)
    return Runtime(name, version, process.executable, process.unit, config, socket_path)


def installed_runtime(name: str) -> Runtime | None:
    """containerd or CRI-O at its usual socket, running or not."""
    if answering := find_runtime(SOCKETS[name]):
        return answering
    executable = shutil.which(name, path=search_path())
    if executable is None:
        return None
    unit, config = f"{name}.service", _CONFIGS[name]
    return Runtime(name, version_of(executable), executable, unit, config, SOCKETS[name], running=False)


def passes_cdi_devices(kubelet: Kubelet | None, runtime: Runtime | None) -> bool:
    """Whether CDI devices travel in their own CRI field. Older ones need annotations."""
    if not (kubelet and kubelet.version and runtime and runtime.version and runtime.name in _CDI_FIELD):
        return False
    return (
        versions.key(kubelet.version) >= (1, 29) and versions.key(runtime.version) >= _CDI_FIELD[runtime.name]
    )


def version_of(executable: str) -> str | None:
    try:
        return versions.find(run([executable, "--version"]).stdout)
    except GpunodeError:
        return None
