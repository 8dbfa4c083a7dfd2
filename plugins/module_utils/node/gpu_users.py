"""Who would be hurt if a GPU went away: processes that have it open, and containers that were given it."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ..core.errors import GpunodeError
from ..core.files import read_text
from ..cri.containers import Container, running
from . import plugin_pod, processes

_GPU_NODE = re.compile(r"nvidia(\d+)")
_DRIVER_LIBRARY = re.compile(r"/(libcuda|libnvidia-ml)\.so")


@dataclass(frozen=True)
class User:
    name: str
    """For a message, such as `process 4312 (python3)` or `container default/train/main`."""
    minors: frozenset[int]
    """The N of each /dev/nvidiaN. Empty for a process that has only the control nodes open."""
    pod: str | None = None
    """A container's, or that of the container which a process is in, as namespace/name."""


def find(
    runtime_socket: str | None, ignored_units: Collection[str] = (), *, but_plugin: bool = False
) -> list[User]:
    """`ignored_units` are daemons that the caller stops, or that do no harm. `but_plugin` adds our pod."""
    containers: list[Container] = []
    if runtime_socket:
        # The containers of a runtime that is down still show as processes, if they use a GPU.
        with suppress(OSError):
            containers = list(running(runtime_socket))
    spared = {it.pid for it in containers if but_plugin and plugin_pod.is_ours(it.name, it.spec)}
    containers = [it for it in containers if it.pid not in spared]
    return [*given(containers), *holding(ignored_units, spared=spared, containers=containers)]


def holding(
    ignored_units: Collection[str] = (),
    proc: Path = processes.PROC,
    spared: Collection[int] = (),
    containers: Collection[Container] = (),
) -> Iterator[User]:
    pods = {space: it.pod for it in containers if (space := _mount_namespace(proc / str(it.pid)))}
    for folder in sorted(proc.glob("[0-9]*"), key=lambda folder: int(folder.name)):
        nodes = _open_nodes(folder) if int(folder.name) not in (os.getpid(), *spared) else []
        # It may end while we look.
        with suppress(OSError, GpunodeError):
            if nodes and processes.read(folder).unit not in ignored_units:
                command = (folder / "comm").read_text(errors="replace").strip()
                yield User(
                    f"process {folder.name} ({command})", _minors(nodes), pods.get(_mount_namespace(folder))
                )


def given(containers: Collection[Container], proc: Path = processes.PROC) -> Iterator[User]:
    """A job between two CUDA programs has nothing open, and would still lose its GPU."""
    for container in containers:
        folder = proc / str(container.pid)
        with suppress(OSError, GpunodeError):
            minors = _minors([node.name for node in (folder / "root/dev").glob("nvidia*")])
            # A privileged container, such as a CNI's, has all of the host's devices without asking.
            if minors and (not container.privileged or _has_driver_library(folder)):
                yield User(f"container {container.name}", minors, container.pod)


def _has_driver_library(folder: Path) -> bool:
    return bool(_DRIVER_LIBRARY.search(read_text(folder / "mountinfo") or ""))


def _mount_namespace(folder: Path) -> str:
    with suppress(OSError):
        return str((folder / "ns/mnt").readlink())
    return ""


def _open_nodes(folder: Path) -> list[str]:
    nodes = []
    with suppress(OSError):
        for descriptor in (folder / "fd").iterdir():
            with suppress(OSError):
                target = str(descriptor.readlink()).removesuffix(" (deleted)")
                if target.startswith("/dev/nvidia"):
                    nodes.append(target.removeprefix("/dev/"))
    return nodes


def _minors(nodes: Collection[str]) -> frozenset[int]:
    return frozenset(int(match[1]) for match in map(_GPU_NODE.fullmatch, nodes) if match)
