"""Writes the sandbox of both plugins' units, which depends on where a node has credentials and sockets.

It hides a socket by its directory where it can, since RHEL's SELinux policy lets systemd mount on no socket.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath

from ...module_utils.base import paths
from ...module_utils.base.errors import GpunodeError
from ...module_utils.lifecycle.facts import Facts
from ...module_utils.runtime.discovery import KUBELET_ROOT, Kubelet, Runtime

_ROOT = PurePosixPath(KUBELET_ROOT)
_RUN = PurePosixPath("/run")
_NRI = "/run/nri"
_SOCKET_DIRECTORIES = ("/run/containerd", "/run/crio", "/run/k3s", "/run/k0s")
_CREDENTIALS = ("/etc/kubernetes", "/etc/rancher", "/etc/k0s", paths.SIGNING_KEYS)
# Through either, systemd starts any unit for UID 0, even one that has no capability.
_SYSTEMD, _DBUS = "/run/systemd", "/run/dbus"
_DATA_DIRECTORIES = ("/var/lib/rancher", "/var/lib/k0s", "/var/snap/microk8s")
_NEEDED = ("/usr", "/run", "/etc", paths.PROGRAM_HOME, paths.PLUGIN_STATE, _ROOT)
# NVML talks to these daemons where they run.
_DRIVER_DAEMONS = ("/run/nvidia-persistenced", "/run/nvidia-fabricmanager")
_EVERYWHERE = (
    "CapabilityBoundingSet=",
    "NoNewPrivileges=yes",
    # A socket on a read-only path can be connected to, whenever it appears.
    "ProtectSystem=strict",
    # Not "yes", under which no directory can be bound back in.
    "ProtectHome=tmpfs",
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


def stack_of(facts: Facts) -> tuple[Kubelet, Runtime]:
    if not (facts.kubelet and facts.runtime):
        raise GpunodeError("No container runtime is known for this host. Run the role preflight first.")
    return facts.kubelet, facts.runtime


def unit_sandbox(
    facts: Facts,
    nri: bool = False,
    nri_socket: str = f"{_NRI}/nri.sock",
    spec_dirs: Sequence[str] = (str(paths.GENERATED_SPECS),),
) -> str:
    """Hide all that leads to the cluster or the runtime, but the kubelet's sockets or, with `nri`, NRI's."""
    kubelet, runtime = stack_of(facts)
    root = PurePosixPath(kubelet.root)
    own = _RUN / ("gpunode-nri" if nri else "gpunode-device-plugin")
    data = _data_directories(runtime)
    socket = _in_run(runtime.socket)
    sockets = _socket_directory(socket, data)
    hidden: list[object] = [*_CREDENTIALS, _DBUS, *_SOCKET_DIRECTORIES]
    lines = _notify_socket(own) + _mkdir([runtime.data_dir] if runtime.data_dir else [])
    nri_directory = _in_run(nri_socket).parent
    if sockets and sockets != _RUN and (_holds_needed(sockets) or ":" in str(sockets)):
        hidden.append(_alone(socket, facts))
        sockets = None
    if sockets == _RUN and not (nri and nri_directory == _RUN):
        lines += _empty_run(own, [*spec_dirs, nri_directory if nri else paths.OBSTACLES.parent])
    else:
        lines += _cover([_SYSTEMD])
        if sockets and sockets != _RUN:
            # Only what is there at the start can be hidden, and we may start before the runtime.
            lines += _mkdir([sockets], "0711")
            hidden.append(sockets)
        if nri and sockets and _inside(nri_directory, [sockets]) and not facts.selinux_enforcing:
            hidden.append(socket)
    if nri:
        lines += _kubelet_checkpoint(own, root, runtime.distribution)
        hidden += [*data, *(it for it in (_ROOT, root) if not _inside(it, data))]
        # An admin may have put it beside the runtime's own socket.
        hidden = [path for path in hidden if not _inside(nri_directory, [path])]
    else:
        # An empty directory in its place also hides the credentials that come later.
        reached = [root, *facts.kubelet_link_targets]
        # The distribution may yet make /var/lib/kubelet a link into its usual directory.
        reached += [it for it in _DATA_DIRECTORIES if _inside(runtime.data_dir or "/", [it])]
        closed = [*data, *([sockets] if sockets and sockets != _RUN else [])]
        covered = [directory for directory in closed if any(_inside(it, [directory]) for it in reached)]
        lines += _mkdir([_NRI], "0711") + _cover(covered) + _kubelet_sockets(root, runtime.distribution)
        hidden = [it for it in (*hidden, _NRI, *data) if it not in covered]
        hidden += [it / name for it in (_ROOT, root) for name in ("pki", "pods", "kubeconfig")]
    return "\n".join([*lines, *_line("InaccessiblePaths", _optional(hidden)), *_EVERYWHERE])


def _notify_socket(own: PurePosixPath) -> list[str]:
    """Give the unit a hard link to systemd's notify socket, whose directory it does not see."""
    return [
        f"RuntimeDirectory={own.name}",
        *_on_host("ln -f", [f"{_SYSTEMD}/notify", own / "notify"]),
        f"Environment=NOTIFY_SOCKET={own}/notify",
    ]


def _kubelet_sockets(root: PurePosixPath, distribution: str | None) -> list[str]:
    """Bind in device-plugins, which stays in /var/lib/kubelet wherever the root is, and pod-resources.

    systemd follows links at each start, so they may lead to a home directory or another covered one.
    """
    plugins, pods = paths.KUBELET_SOCKET.parent, root / paths.POD_RESOURCES_SOCKET.parent.name
    made = _device_plugins(root, distribution)
    lines = _mkdir([made]) + _mkdir([pods], "0750")
    if root != _ROOT:
        lines += _line("Environment", [f"POD_RESOURCES_SOCKET={pods / paths.POD_RESOURCES_SOCKET.name}"])
    return [
        *lines,
        *_line("BindPaths", _optional([made, plugins])),
        *_line("BindReadOnlyPaths", _optional([pods])),
    ]


def _kubelet_checkpoint(own: PurePosixPath, root: PurePosixPath, distribution: str | None) -> list[str]:
    """Show device-plugins, read-only and under another path, since the kubelet's directory stays hidden."""
    shown = own / paths.KUBELET_SOCKET.parent.name
    return [
        *_mkdir([_device_plugins(root, distribution), shown]),
        f"BindReadOnlyPaths=-{paths.KUBELET_SOCKET.parent}:{shown}",
        f"Environment=KUBELET_SOCKET={shown / paths.KUBELET_SOCKET.name}",
    ]


def _device_plugins(root: PurePosixPath, distribution: str | None) -> PurePosixPath:
    """Where to create that directory. MicroK8s links /var/lib/kubelet to its root only if it is absent."""
    usual = PurePosixPath(paths.KUBELET_SOCKET.parent)
    return root / usual.name if distribution == "microk8s" else usual


def _empty_run(own: PurePosixPath, needed: Iterable[object]) -> list[str]:
    """Hide a runtime's socket that is in /run itself, by showing only some of /run's directories."""
    shown = [directory for directory in map(_in_run, needed) if _inside(directory, [_RUN])]
    return [
        *_mkdir(shown),
        *_cover([_RUN]),
        *_line("BindPaths", _optional([own])),
        *_line("BindReadOnlyPaths", _optional([*shown, *_DRIVER_DAEMONS])),
    ]


def _socket_directory(socket: PurePosixPath, data: Sequence[PurePosixPath]) -> PurePosixPath | None:
    """The directory to hide for the runtime's socket. None if it is among the distribution's data."""
    if _inside(socket, data):
        return None
    return next((PurePosixPath(it) for it in _SOCKET_DIRECTORIES if _inside(socket, [it])), socket.parent)


def _alone(socket: PurePosixPath, facts: Facts) -> PurePosixPath:
    """A socket that has to be hidden without its directory."""
    if facts.selinux_enforcing:
        raise GpunodeError(
            f"The runtime's socket {socket} cannot be hidden from the plugins: SELinux forbids a mount on "
            f"it, and {socket.parent} cannot be hidden whole. Move the socket to a directory of its own, "
            "with no colon in its path."
        )
    return socket


def _data_directories(runtime: Runtime) -> list[PurePosixPath]:
    """The usual ones, and this node's own unless hiding it would hide what we need."""
    usual = [PurePosixPath(directory) for directory in _DATA_DIRECTORIES]
    own = PurePosixPath(runtime.data_dir or "/")
    return usual if _holds_needed(own) or _inside(own, usual) else [*usual, own]


def _holds_needed(directory: PurePosixPath) -> bool:
    return any(_inside(needed, [directory]) for needed in _NEEDED)


def _inside(path: object, directories: Iterable[object]) -> bool:
    return any(PurePosixPath(str(path)).is_relative_to(str(directory)) for directory in directories)


def _in_run(path: object) -> PurePosixPath:
    """Spell /var/run as /run."""
    given = PurePosixPath(str(path))
    return _RUN / given.relative_to("/var/run") if _inside(given, ["/var/run"]) else given


def _line(key: str, words: Iterable[object], command: str = "", suffix: str = "") -> list[str]:
    """Each word in quotes where it needs them. Only a command line expands variables."""
    quoted = []
    for word in map(str, words):
        if not word.isprintable():
            raise GpunodeError(f"The path {word!r} has a control character, which a unit file cannot hold.")
        text = word.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%")
        text = text.replace("$", "$$") if command else text
        quoted.append(f'"{text}{suffix}"' if set(word) & set(" '\"\\:") else text + suffix)
    return [f"{key}={command}{' '.join(quoted)}"] if quoted else []


def _on_host(command: str, words: Iterable[object]) -> list[str]:
    """Run a command before the start. Even a privileged one has the unit's mounts, so it leaves them."""
    return _line("ExecStartPre", words, f"+nsenter --target=1 --mount {command} ")


def _mkdir(directories: Iterable[object], mode: str = "0755") -> list[str]:
    return _on_host(f"mkdir -p -m {mode}", directories)


def _cover(directories: Iterable[object]) -> list[str]:
    """Put an empty, read-only file system over each directory. systemd unescapes these paths twice."""
    escaped = [str(directory).replace("\\", "\\\\") for directory in directories]
    for directory in escaped:
        if ":" in directory:
            raise GpunodeError(f"systemd cannot hide {directory} from the plugin. Use a path with no colon.")
    return _line("TemporaryFileSystem", escaped, suffix=":ro")


def _optional(names: Iterable[object]) -> list[str]:
    return [f"-{name}" for name in dict.fromkeys(map(str, names))]
