"""The containers that run beside the kubelet's: Docker's, Podman's, and those of containerd's own clients."""

from __future__ import annotations

import base64
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..base import paths, versions
from ..base.files import read_text
from ..base.process import run
from ..cdi.names import GPU_KIND
from ..cri.containers import Container
from ..host import processes
from ..host.docker import data_roots, has_program, read_json

VARIABLE = "NVIDIA_VISIBLE_DEVICES"
_CONTAINERD = "run/containerd/containerd.sock"
# From this release, `--gpus` is served by CDI if a spec is there.
_DOCKER_WITH_CDI = "29.2"
_PODMAN_STATE = ("run/libpod", "var/lib/containers/storage/db.sql", "var/lib/containers/storage/libpod")
_PODMAN_HOOKS = ("etc/containers/oci/hooks.d", "usr/share/containers/oci/hooks.d")
# The toolkit's runtime and its hook. nerdctl's `--gpus` calls nvidia-container-cli, which has no config.
_TOOLKIT_PROGRAMS = ("nvidia-container-runtime", "nvidia-container-toolkit")


@dataclass(frozen=True)
class ToolkitClient:
    """A container that the toolkit is asked about at each start, and that runs or will run by itself."""

    name: str
    """For a message, such as `Docker container trainer`."""
    environment: Mapping[str, str]
    privileged: bool
    mounts: Sequence[Mapping[str, Any]] = ()


def toolkit_clients(containerd_socket: str | None, root: Path = Path("/")) -> Iterator[ToolkitClient]:
    """Raises GpunodeError if Podman or containerd is in use and does not answer."""
    yield from _docker(root)
    if has_program("podman") and any((root / it).exists() for it in _PODMAN_STATE):
        yield from _podman(root)
    sockets = {Path(it).resolve() for it in (containerd_socket, root / _CONTAINERD) if it}
    for socket in sorted(map(str, sockets)) if has_program("ctr") else ():
        if processes.server_pid(socket) is not None:
            yield from _containerd(socket)


def _docker(root: Path) -> Iterator[ToolkitClient]:
    """From Docker's own files: a question would wake a stopped daemon, and that would start containers."""
    runtimes = read_json(root / "etc/docker/daemon.json").get("runtimes") or {}
    for directory in sorted(path for it in data_roots(root) for path in it.glob("containers/*")):
        config, host = read_json(directory / "config.v2.json"), read_json(directory / "hostconfig.json")
        if not (config and host):
            continue
        if not (config["State"].get("Running") or _restarts(host)):
            continue
        environment = _environment(config["Config"].get("Env"))
        runtime = host.get("Runtime") or ""
        served = runtime.startswith("nvidia") or _names_toolkit(runtimes.get(runtime))
        requests = host.get("DeviceRequests") or ()
        gpus = [it for it in requests if _is_gpus_flag(it)]
        if any(it.get("Driver") == "cdi" and "nvidia.com/" in str(it.get("DeviceIDs")) for it in requests):
            continue
        if gpus and _docker_prefers_cdi(root):
            continue
        if gpus:
            environment[VARIABLE] = ",".join(gpus[0].get("DeviceIDs") or ["all"])
        added = {it.upper().removeprefix("CAP_") for it in host.get("CapAdd") or ()}
        privileged = bool(host.get("Privileged") or added & {"SYS_ADMIN", "ALL"})
        mounts = _mounts((config.get("MountPoints") or {}).values())
        if served or gpus:
            yield ToolkitClient(
                f"Docker container {config['Name'].lstrip('/')}", environment, privileged, mounts
            )


def _is_gpus_flag(request: Mapping[str, Any]) -> bool:
    driver, capabilities = request.get("Driver") or "", request.get("Capabilities") or ()
    nvidia = driver == "nvidia" or (not driver and any("gpu" in it for it in capabilities))
    return nvidia and bool(request.get("Count") or request.get("DeviceIDs"))


def _docker_prefers_cdi(root: Path) -> bool:
    if not (has_program("dockerd") and has_program("nvidia-cdi-hook")):
        return False
    version = versions.find(run(["dockerd", "--version"], check=False).stdout)
    directories = (root / it.relative_to("/") for it in (paths.STATIC_SPECS, paths.GENERATED_SPECS))
    specs = (read_text(path) or "" for it in directories for path in it.glob("*") if path.is_file())
    recent = version is not None and versions.key(version) >= versions.key(_DOCKER_WITH_CDI)
    return recent and any(GPU_KIND in text for text in specs)


def _podman(root: Path) -> Iterator[ToolkitClient]:
    ids = run(["podman", "ps", "--all", "--quiet"]).stdout.split()
    # One may be removed in between, and the others are still shown.
    shown = run(["podman", "container", "inspect", *ids], check=False).stdout if ids else ""
    hooked = any(
        _names_toolkit(read_text(it)) for hooks in _PODMAN_HOOKS for it in root.glob(f"{hooks}/*.json")
    )
    for found in json.loads(shown or "[]"):
        command = " ".join(found["Config"].get("CreateCommand") or ())
        wrapped = "nvidia" in (found.get("OCIRuntime") or "")
        # Podman's own `--gpus` and `--device nvidia.com/...` are CDI.
        if not (wrapped or hooked) or "--gpus" in command or GPU_KIND in command:
            continue
        environment = _environment(found["Config"].get("Env"))
        # Podman shows the spec on disk, in which the toolkit's runtime has voided what it served.
        if wrapped and environment.get(VARIABLE) == "void" and f"{VARIABLE}=void" not in command:
            environment[VARIABLE] = "all"
        if found["State"].get("Running") or _restarts(found["HostConfig"]):
            privileged = "CAP_SYS_ADMIN" in (found.get("BoundingCaps") or ())
            mounts = _mounts(found.get("Mounts") or ())
            yield ToolkitClient(f"Podman container {found['Name']}", environment, privileged, mounts)


def _containerd(socket: str) -> Iterator[ToolkitClient]:
    def ctr(*words: str, check: bool = True) -> str:
        return run(["ctr", "--address", socket, *words], check=check).stdout

    for namespace in (
        it for it in ctr("namespaces", "list", "--quiet").split() if it not in ("k8s.io", "moby")
    ):
        tasks = ctr("--namespace", namespace, "tasks", "list", "--quiet").split()
        for name in ctr("--namespace", namespace, "containers", "list", "--quiet").split():
            found = json.loads(ctr("--namespace", namespace, "containers", "info", name, check=False) or "{}")
            spec, labels = found.get("Spec") or {}, found.get("Labels") or {}
            options = base64.b64decode(((found.get("Runtime") or {}).get("Options") or {}).get("value") or "")
            restarts = labels.get("containerd.io/restart.policy", "no") != "no"
            if (name in tasks or restarts) and _names_toolkit([options, spec.get("hooks")]):
                container = Container(name, 0, spec)
                yield ToolkitClient(
                    f"containerd container {namespace}/{labels.get('nerdctl/name', name)}",
                    container.environment,
                    container.privileged,
                    spec.get("mounts") or (),
                )


def _restarts(host_config: Mapping[str, Any]) -> bool:
    return ((host_config.get("RestartPolicy") or {}).get("Name") or "no") != "no"


def _environment(entries: Sequence[str] | None) -> dict[str, str]:
    return dict(entry.partition("=")[::2] for entry in entries or ())


def _mounts(mounts: Any) -> list[dict[str, Any]]:
    """Docker's and Podman's, in the OCI spec's words."""
    return [{"source": it.get("Source"), "destination": it.get("Destination") or ""} for it in mounts]


def _names_toolkit(setting: object) -> bool:
    return any(program in str(setting) for program in _TOOLKIT_PROGRAMS)
