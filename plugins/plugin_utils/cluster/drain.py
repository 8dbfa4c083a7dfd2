"""Cordoning a node and evicting its pods. A cordon is ours only if an annotation says so."""

from __future__ import annotations

import json
from collections.abc import Collection
from dataclasses import dataclass

from ...module_utils.core.errors import GpunodeError
from ...module_utils.core.words import some
from ...module_utils.node.plugin_pod import KEY_LABEL
from . import lookup, pods
from .api import NODES, Cluster, Object, UnavailableError
from .waiting import until

ANNOTATION = "gpunode.k8s/cordon"
_OURS = json.dumps({"version": 1})
_RETRY_SECONDS = 30
_STAYING = ("DaemonSet", "Node")


def set_cordon(cluster: Cluster, name: str, cordoned: bool, *, dry_run: bool) -> bool:
    """Returns whether that changed the node. One patch has both, so a killed run cannot lose the owner."""

    def attempt() -> bool:
        node = lookup.by_name(cluster, name)
        if node.cordoned if cordoned else ANNOTATION not in node.annotations:
            return False
        mark = {"annotations": {ANNOTATION: _OURS if cordoned else None}}
        spec = {"unschedulable": cordoned or None} if cordoned or _still_ours(cluster, name) else {}
        cluster.patch(node, {"metadata": mark, "spec": spec}, dry_run=dry_run)
        return True

    return lookup.patiently(attempt, _RETRY_SECONDS)


def _still_ours(cluster: Cluster, name: str) -> bool:
    """`kubectl uncordon` leaves our annotation. A later cordon shows by the field's other manager."""
    entries = (cluster.get(NODES, name) or {}).get("metadata", {}).get("managedFields") or ()
    return all(
        f"f:{ANNOTATION}" in fields.get("f:metadata", {}).get("f:annotations", {})
        for fields in (entry.get("fieldsV1") or {} for entry in entries)
        if "f:unschedulable" in fields.get("f:spec", {})
    )


@dataclass(frozen=True)
class Drain:
    cluster: Cluster
    node: str
    holders: Collection[str]
    """The pods that the node itself sees on its GPUs, whatever they have asked for."""
    everything: bool
    bare_too: bool

    def due(self) -> list[Object]:
        """The pods to evict. Refuses those for which that would not do."""
        found = lookup.patiently(lambda: list(self.cluster.pods(self.node)), _RETRY_SECONDS)
        found = [pod for pod in found if KEY_LABEL not in (pod["metadata"].get("labels") or {})]
        on_gpus = [pod for pod in found if pods.limits(pod) or pods.name_of(pod) in self.holders]
        if staying := [pods.name_of(pod) for pod in on_gpus if pods.controller_kind(pod) in _STAYING]:
            raise GpunodeError(
                f"These pods have GPUs of {self.node}, and their DaemonSet or static manifest would start "
                f"them again at once: {some(staying)}. Keep them off the node for the time, as by its labels."
            )
        due = [
            pod
            for pod in (found if self.everything else on_gpus)
            if pods.controller_kind(pod) not in _STAYING
        ]
        bare = [pods.name_of(pod) for pod in due if not pods.controller_kind(pod)]
        if bare and not self.bare_too:
            raise GpunodeError(
                f"No controller would bring back these pods of {self.node}: {some(bare)}. Let them end, or "
                "set gpunode_drain_bare_pods: true."
            )
        return due

    def evict(self, seconds: float) -> None:
        obstacles: dict[str, str] = {}

        def empty() -> bool:
            obstacles.clear()
            for pod in self.due():
                obstacles[pods.name_of(pod)] = "It has not ended."
                try:
                    if "deletionTimestamp" not in pod["metadata"]:
                        self.cluster.evict(pod)
                except UnavailableError as error:
                    obstacles[pods.name_of(pod)] = str(error)
            return not obstacles

        if not until(empty, seconds):
            reasons = [f"Pod {name} is still on {self.node}. {why}" for name, why in obstacles.items()]
            fix = f"Give its replicas room elsewhere, or raise gpunode_drain_timeout from {seconds:g}."
            raise GpunodeError("\n".join([*reasons, fix]))
