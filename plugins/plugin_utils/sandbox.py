"""The sandbox of both plugins' units, which depends on where a node keeps its credentials and sockets."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import PurePosixPath
from typing import Any

from ..module_utils.core import paths
from ..module_utils.core.errors import GpunodeError
from ..module_utils.node.kubernetes import KUBELET_ROOT

_ROOT = PurePosixPath(KUBELET_ROOT)
_NRI = "/run/nri"
_SOCKET_FOLDERS = ("/run/containerd", "/run/crio", "/run/k3s", "/run/k0s")
_CREDENTIALS = ("/etc/kubernetes", "/etc/rancher", "/etc/k0s", paths.SIGNING_KEYS)
# systemd starts any unit for UID 0, even one that has no capability.
_SYSTEMD = ("/run/systemd/private", "/run/dbus")
_DATA_FOLDERS = ("/var/lib/rancher", "/var/lib/k0s", "/var/snap/microk8s")
_NEEDED = ("/usr", "/run", "/etc", paths.PROGRAM_HOME, paths.PLUGIN_STATE, _ROOT)
_EVERYWHERE = (
    "CapabilityBoundingSet=",
    "NoNewPrivileges=yes",
    # A socket on a read-only path can be connected to, whenever it appears.
    "ProtectSystem=strict",
    "ProtectHome=yes",
    "PrivateTmp=yes",
    "DevicePolicy=closed",
    # Read-only, not hidden: a pod's cgroup shows that it still holds its GPUs.
    "ProtectControlGroups=yes",
    "ProtectClock=yes",
    "ProtectHostname=yes",
    "ProtectKernelLogs=yes",
    "ProtectKernelModules=yes",
    "ProtectKernelTunables=yes",
    "ProtectProc=invisible",
    "RestrictNamespaces=yes",
    "RestrictRealtime=yes",
    "RestrictSUIDSGID=yes",
    "LockPersonality=yes",
    "SystemCallArchitectures=native",
    "SystemCallFilter=@system-service",
    "SystemCallErrorNumber=EPERM",
)


def _line(key: str, words: Iterable[object], command: str = "") -> list[str]:
    """Each word in quotes where it needs them. Only a command line expands variables."""
    quoted = []
    for word in map(str, words):
        if not word.isprintable():
            raise GpunodeError(f"The path {word!r} has a control character, which a unit file cannot hold.")
        text = word.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%")
        text = text.replace("$", "$$") if command else text
        quoted.append(f'"{text}"' if set(word) & set(" '\"\\:") else text)
    return [f"{key}={command}{' '.join(quoted)}"] if quoted else []


def _mkdir(folders: Iterable[object], mode: str = "0755") -> list[str]:
    """Even a privileged command has the unit's bind mounts, so it steps into the host's namespace."""
    return _line("ExecStartPre", folders, f"+nsenter --target=1 --mount mkdir -p -m {mode} ")


def _optional(names: Iterable[object]) -> list[str]:
    return [f"-{name}" for name in names]


def _data_folders(runtime: Mapping[str, Any]) -> list[PurePosixPath]:
    """The usual ones, and this node's own unless hiding it would hide what we need."""
    usual = [PurePosixPath(folder) for folder in _DATA_FOLDERS]
    own = PurePosixPath(runtime.get("data_dir") or "/")
    shared = any(PurePosixPath(needed).is_relative_to(own) for needed in _NEEDED)
    return usual if shared or any(own.is_relative_to(folder) for folder in usual) else [*usual, own]


def unit_sandbox(facts: Mapping[str, Any], nri: bool = False, nri_socket: str = _NRI) -> str:
    """Hide all that leads to the cluster or the runtime, but the kubelet's sockets or, with `nri`, NRI's."""
    runtime, root = facts["runtime"], PurePosixPath(facts["kubelet"]["root"])
    socket = PurePosixPath(runtime["socket"].replace("/var/run/", "/run/", 1))
    data = _data_folders(runtime)
    hidden: list[object] = [*_CREDENTIALS, *_SYSTEMD, *_SOCKET_FOLDERS]
    # Only what is there at the start can be hidden, and we may start before the runtime.
    early = [folder for folder in _SOCKET_FOLDERS if socket.is_relative_to(folder)]
    if not early and not any(socket.is_relative_to(folder) for folder in data):
        hidden.append(socket)
    own_data = _mkdir([runtime["data_dir"]] if runtime.get("data_dir") else [])
    if nri:
        roots = [] if any(root.is_relative_to(folder) for folder in data) else [root]
        needed = PurePosixPath(nri_socket.replace("/var/run/", "/run/", 1))
        # An admin may have put it beside the runtime's own socket.
        closed = [path for path in (*hidden, *data, *roots) if not needed.is_relative_to(str(path))]
        lines = _line("InaccessiblePaths", _optional(closed))
    else:
        early.append(_NRI)
        lines = _with_kubelet(root, [*hidden, _NRI], data, runtime.get("distribution"))
    return "\n".join([*_mkdir(early, "0711"), *own_data, *lines, *_EVERYWHERE])


def _with_kubelet(
    root: PurePosixPath, hidden: list[object], data: list[PurePosixPath], distribution: str | None
) -> list[str]:
    """The plugins' folder stays in /var/lib/kubelet wherever the root is, and pod-resources moves."""
    plugins, pods = paths.KUBELET_SOCKET.parent, root / paths.POD_RESOURCES_SOCKET.parent.name
    # MicroK8s makes /var/lib/kubelet a link to its root, but only while nothing has that name.
    made = root / plugins.name if distribution == "microk8s" else plugins
    covered = [folder for folder in data if root.is_relative_to(folder)]
    hidden += [folder for folder in data if folder not in covered]
    lines = _mkdir([made]) + _mkdir([pods] * bool(covered), "0750")
    if root != _ROOT:
        lines += _line("Environment", [f"POD_RESOURCES_SOCKET={pods / paths.POD_RESOURCES_SOCKET.name}"])
    if covered:
        # An empty folder in its place also hides the credentials that come later.
        lines += _line("TemporaryFileSystem", covered[:1])
        lines += _line("BindReadOnlyPaths", _optional([pods]))
        lines += _line("BindPaths", _optional([made] * (made != plugins)))
    else:
        hidden += [root / name for name in ("pki", "pods", "kubeconfig")]
    return [*lines, f"ReadWritePaths=-{plugins}", *_line("InaccessiblePaths", _optional(hidden))]
