"""NVIDIA's device plugin DaemonSet, which gives up one node at a time."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from ...module_utils.core.errors import GpunodeError
from ...module_utils.core.words import some
from ...module_utils.node.plugin_pod import KEY_LABEL
from . import pods
from .api import Cluster, Object

LABEL = "gpunode.k8s/migrated"
_AWAY = {"key": LABEL, "operator": "DoesNotExist"}
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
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


def exempt_labelled_nodes(cluster: Cluster, pod: Object, *, dry_run: bool) -> bool:
    """Returns whether the DaemonSet changed. With OnDelete, its pods on the other nodes do not restart."""
    kind = f"/apis/apps/v1/namespaces/{pod['metadata']['namespace']}/daemonsets"
    name = next(it["name"] for it in pod["metadata"]["ownerReferences"] if it.get("controller"))
    if (found := cluster.get(kind, name)) is None:
        return False
    if owners := found["metadata"].get("ownerReferences"):
        raise GpunodeError(
            f"The DaemonSet {name} belongs to {owners[0]['kind']} {owners[0]['name']}, which would undo a "
            "change. For the GPU Operator, follow docs/migrating.md."
        )
    affinity = (found["spec"]["template"]["spec"].get("affinity") or {}).get("nodeAffinity") or {}
    terms = (affinity.get(_REQUIRED) or {}).get("nodeSelectorTerms") or [{}]
    if all(_AWAY in term.get("matchExpressions", ()) for term in terms):
        return False
    terms = [{**term, "matchExpressions": [*term.get("matchExpressions", ()), _AWAY]} for term in terms]
    spec = {
        "updateStrategy": {"type": "OnDelete", "rollingUpdate": None},
        "template": {"spec": {"affinity": {"nodeAffinity": {_REQUIRED: {"nodeSelectorTerms": terms}}}}},
    }
    version = {"resourceVersion": found["metadata"]["resourceVersion"]}
    cluster.merge(kind, name, {"metadata": version, "spec": spec}, dry_run=dry_run)
    return True
