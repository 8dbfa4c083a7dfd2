"""NVIDIA's device plugin DaemonSet, which gives up one node at a time."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from ...module_utils.base.errors import GpunodeError
from ...module_utils.base.names import some
from ...module_utils.kubelet.plugin_pod import KEY_LABEL
from ..framework import run_memory
from . import migrated_nodes, pods
from .client.api import NODES, Cluster, Node, Object
from .migrated_nodes import LABEL, NvidiaDaemonSet

_CONTAINERS = ("nvidia-device-plugin-ctr", "nvidia-device-plugin")


def pod_on(cluster: Cluster, node: str) -> Object | None:
    for pod in cluster.pods(node):
        named = any(it["name"] in _CONTAINERS for it in pod["spec"]["containers"])
        if named and pods.controller_kind(pod) == "DaemonSet" and KEY_LABEL not in pod["metadata"]["labels"]:
            return pod
    return None


def serves(cluster: Cluster, node: str) -> bool:
    pod = pod_on(cluster, node)
    if pod is None or "deletionTimestamp" in pod["metadata"]:
        return False
    return any((it["type"], it["status"]) == ("Ready", "True") for it in pod["status"].get("conditions", ()))


def require_same(theirs: Mapping[str, Collection[str]], ours: Mapping[str, Collection[str]]) -> None:
    """By ID, as the kubelet knows a running pod's GPUs only by those."""
    lists = [{name: sorted(ids) for name, ids in sorted(it.items()) if ids} for it in (theirs, ours)]
    if lists[0] != lists[1]:
        shown = [
            "; ".join(f"{len(ids)} {name} ({some(ids, 3)})" for name, ids in it.items()) or "none"
            for it in lists
        ]
        raise GpunodeError(
            f"Our plugin would advertise other devices, so the node is left to NVIDIA's.\n"
            f"NVIDIA's: {shown[0]}\nOurs: {shown[1]}\n"
            "Give ours the same config, and its flags too. Take out the keys that NVIDIA's "
            "ignores and ours obeys, such as resources, rename and devices. An unhealthy GPU also differs."
        )


def daemon_set_of(cluster: Cluster, pod: Object) -> NvidiaDaemonSet:
    name = next(it["name"] for it in pod["metadata"]["ownerReferences"] if it.get("controller"))
    return NvidiaDaemonSet(cluster, pod["metadata"]["namespace"], name)


def take(cluster: Cluster, node: Node, pod: Object | None, task: str, *, dry_run: bool) -> bool:
    """Have the DaemonSet leave the node, and return whether that changed a DaemonSet.

    Without its pod, the node was taken by an earlier run, which may have left the update strategy changed.
    """
    with run_memory.entry("migrated nodes", cluster.identity) as shared:
        if pod:
            changed = daemon_set_of(cluster, pod).leave_out(dry_run=dry_run)
            _label(cluster, node, "true", dry_run)
            return changed
        if shared.get("repaired") == task:
            return False
        results = [it.leave_out(dry_run=dry_run) for it in migrated_nodes.daemon_sets(cluster)]
        shared["repaired"] = task
        return any(results)


def give_back(cluster: Cluster, node: Node, *, dry_run: bool) -> bool:
    """Let the DaemonSet return to the node. With the last node, it is as it was before the migration."""
    with run_memory.entry("migrated nodes", cluster.identity):
        # The label goes last, as it is what makes the next run finish one that was killed.
        last = not migrated_nodes.remain(cluster, but=node.name)
        results = [
            it.take_back(dry_run=dry_run) if last else it.leave_out(dry_run=dry_run)
            for it in migrated_nodes.daemon_sets(cluster)
        ]
        _label(cluster, node, None, dry_run)
    return LABEL in node.labels or any(results)


def _label(cluster: Cluster, node: Node, value: str | None, dry_run: bool) -> None:
    cluster.merge(NODES, node.name, {"metadata": {"labels": {LABEL: value}}}, dry_run=dry_run)
