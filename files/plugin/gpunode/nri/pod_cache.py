"""The annotated pods on the node, and which of their containers went without devices."""

from __future__ import annotations

import logging
from collections.abc import Iterable
from dataclasses import dataclass, field

from ..module_utils.cdi.registry import Registry
from ..module_utils.nri import edits, keys
from . import api_pb2 as api
from .adjustment import present_in

log = logging.getLogger(__name__)


@dataclass
class _Pod:
    name: str  # With its namespace.
    unclaimed: set[str]  # The names in its keys that no container has had.
    missed: dict[str, str] = field(default_factory=dict)  # Container IDs by name.
    started: bool = False  # The runtime also lists the sandboxes of pods that have ended.


class PodCache:
    def __init__(self) -> None:
        self._pods: dict[str, _Pod] = {}

    @property
    def missed(self) -> list[str]:
        return sorted({f"{pod.name}/{name}" for pod in self._pods.values() for name in pod.missed})

    @property
    def unclaimed(self) -> list[str]:
        started = (pod for pod in self._pods.values() if pod.started)
        return sorted({f"{pod.name}/{name}" for pod in started for name in pod.unclaimed})

    def start_over(self, pods: Iterable[api.PodSandbox]) -> None:
        """Keep only which names these pods have had, since an init container that ended is not listed."""
        self._pods = {pod.id: self._entry(pod) for pod in pods}
        for entry in self._pods.values():
            entry.missed.clear()

    def creating(self, pod: api.PodSandbox, container: api.Container) -> None:
        entry = self._entry(pod)
        entry.started = True
        entry.missed.pop(container.name, None)
        entry.unclaimed.discard(container.name)
        if entry.unclaimed and container.name not in keys.named_containers(pod.annotations):
            log.warning(
                "%s/%s has no key of its own, and the pod's keys name %s, which has not been seen. "
                "Check the spelling if the pod has no such container.",
                entry.name,
                container.name,
                ", ".join(sorted(entry.unclaimed)),
            )

    def running(self, pod: api.PodSandbox, container: api.Container, registry: Registry) -> None:
        entry = self._entry(pod)
        entry.unclaimed.discard(container.name)
        if container.state == api.Container.STOPPED:
            return
        entry.started = True
        if edits.went_without(pod.annotations, container.name, present_in(container), registry):
            entry.missed[container.name] = container.id
            log.warning(
                "%s/%s runs without the devices that its pod's annotation asks for. Delete the pod.",
                entry.name,
                container.name,
            )

    def ended(self, pod: api.PodSandbox, container: api.Container) -> None:
        missed = self._pods[pod.id].missed if pod.id in self._pods else {}
        if missed.get(container.name) == container.id:
            del missed[container.name]

    def stopped(self, pod: api.PodSandbox) -> None:
        """A container that never started, or that a crash ended, has no stop of its own."""
        if pod.id in self._pods:
            self._pods[pod.id].missed.clear()

    def removed(self, pod: api.PodSandbox) -> None:
        self._pods.pop(pod.id, None)

    def _entry(self, pod: api.PodSandbox) -> _Pod:
        fresh = _Pod(f"{pod.namespace}/{pod.name}", set(keys.named_containers(pod.annotations)))
        return self._pods.setdefault(pod.id, fresh)
