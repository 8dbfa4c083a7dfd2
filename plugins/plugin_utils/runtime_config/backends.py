"""Chooses the backend for what a node has read of its runtime. The role and verify both use it."""

from __future__ import annotations

from ...module_utils.runtime.crio.node import CrioReading
from ...module_utils.runtime.reading import RancherReading, RuntimeReading
from ..framework.action import require
from ..framework.task import Task
from .containerd.backend import ContainerdBackend
from .crio.backend import CrioBackend
from .k0s import K0s
from .microk8s import MicroK8s
from .rancher.backend import Rancher


def backend_for(task: Task, reading: RuntimeReading) -> ContainerdBackend | CrioBackend | Rancher:
    require("tomlkit")
    if isinstance(reading.found, CrioReading):
        return CrioBackend.parse(task, reading.found)
    if isinstance(reading.found, RancherReading):
        return Rancher(task, reading.runtime, reading.found)
    kinds: dict[str | None, type[ContainerdBackend]] = {"k0s": K0s, "microk8s": MicroK8s}
    return kinds.get(reading.runtime.distribution, ContainerdBackend).parse(task, reading.found)
