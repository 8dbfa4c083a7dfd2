"""Lists GPU access that bypasses the scheduler. It may be intentional, so it never fails a node."""

from __future__ import annotations

import stat
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from ...base import paths
from ...base.errors import GpunodeError
from ...cri.containers import Container, running
from ...gpu.inventory import Gpu
from ...host import processes
from ...kubelet import devices, plugin_pod
from ...nri import reservations
from ...toolkit import closing
from ...toolkit.settings import OPT_OUT
from ..facts import Facts

_DIRECTORIES = (paths.KUBELET_SOCKET.parent, paths.PLUGIN_STATE, paths.PLUGIN_CONFIG.parent)
_SPEC_DIRECTORIES = (paths.STATIC_SPECS, paths.GENERATED_SPECS)


def findings(socket: str | None, minors: Mapping[str, int]) -> list[str]:
    specs = (path for directory in _SPEC_DIRECTORIES for path in (directory, *sorted(directory.glob("*"))))
    found = list(loose([*_DIRECTORIES, *specs]))
    try:
        return [*sorted(uncounted(running(socket) if socket else (), minors)), *found]
    except OSError as error:
        return [f"The containers were not audited, as {socket} does not answer ({error}).", *found]


def open_toolkit(facts: Facts) -> Iterator[str]:
    if facts.toolkit_open:
        until = closing.outlook()
        yield (
            "The toolkit gives every GPU to any container under its handler that sets NVIDIA_VISIBLE_DEVICES"
            + (f", until {until}." if until else f". Run site.yml without {OPT_OUT} to close that.")
        )


def minors_of(gpus: Iterable[Gpu]) -> dict[str, int]:
    """The N of /dev/nvidiaN, by the UUID of each GPU and MIG device."""
    return {uuid: gpu.minor for gpu in gpus for uuid in (gpu.uuid, *(it.uuid for it in gpu.mig_devices))}


def uncounted(
    containers: Iterable[Container], minors: Mapping[str, int], proc: Path = processes.PROC
) -> Iterator[str]:
    for container in (it for it in containers if not plugin_pod.is_ours(it.name, it.spec)):
        # It may end while we look.
        with suppress(OSError):
            reached = {it.name for it in (proc / f"{container.pid}/root/dev").glob("nvidia[0-9]*")}
            given = devices.given_to(container.pod_uid)
            with suppress(GpunodeError):  # The device plugin reports a damaged file.
                given |= {it.uuid for it in reservations.read() if it.pod_uid == container.pod_uid}
            counted = reached & {f"nvidia{minors[it]}" for it in given if it in minors}
            if reached != counted:
                noun = "GPUs" if len(reached) > 1 else "GPU"
                yield (
                    f"Container {container.name} reaches {len(reached)} {noun} by "
                    f"{_way(container)}, and the scheduler counts {len(counted)}."
                )


def loose(places: Iterable[Path]) -> Iterator[str]:
    for path in places:
        with suppress(FileNotFoundError):
            found = path.stat()
            if found.st_uid != 0 or found.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
                yield (
                    f"Others than root can write {path}, and so decide what pods are given. "
                    f"Run `chown root {path}` and `chmod go-w {path}`."
                )


def _way(container: Container) -> str:
    if container.privileged:
        return "privilege"
    if any("/nvidia-container-devices/" in it["destination"] for it in container.spec.get("mounts") or ()):
        return "a mount"
    # A CDI device sets it to `void`.
    return (
        "annotation"
        if container.environment.get("NVIDIA_VISIBLE_DEVICES", "") in ("", "void")
        else "environment"
    )
