"""The workloads that can make pods, and those that name a RuntimeClass or a ConfigMap."""

from __future__ import annotations

import json
from collections.abc import Iterator

from . import pods
from .client.api import Cluster, Object

_WORKLOADS = {
    "Deployment": "/apis/apps/v1/deployments",
    "DaemonSet": "/apis/apps/v1/daemonsets",
    "StatefulSet": "/apis/apps/v1/statefulsets",
    "CronJob": "/apis/batch/v1/cronjobs",
    "Job": "/apis/batch/v1/jobs",
    "ReplicationController": "/api/v1/replicationcontrollers",
    "ReplicaSet": "/apis/apps/v1/replicasets",
}


def of_class(cluster: Cluster, name: str) -> Iterator[str]:
    """Each as `Kind namespace/name`. The pods, which are the longest list, are fetched last if at all."""
    for kind, path in _WORKLOADS.items():
        for workload in cluster.items(path):
            if _pod_spec(workload).get("runtimeClassName") == name and _can_make_pods(kind, workload):
                yield _show(kind, workload)
    for pod in cluster.pods():
        if pod["spec"].get("runtimeClassName") == name:
            yield _show("Pod", pod)


def templates(cluster: Cluster) -> Iterator[tuple[str, Object]]:
    """The name and template of each top-level workload that can make pods, and of each pending bare pod."""
    for kind, path in _WORKLOADS.items():
        for workload in cluster.items(path):
            if _can_make_pods(kind, workload) and pods.controller_kind(workload) not in _WORKLOADS:
                yield _show(kind, workload), _template(workload)
    for pod in cluster.items("/api/v1/pods", fieldSelector="status.phase=Pending"):
        if pods.controller_kind(pod) not in _WORKLOADS:
            yield _show("Pod", pod), pod


def of_config_map(cluster: Cluster, namespace: str, name: str, own_label: str) -> bool:
    """Whether anything in the namespace refers to it that lacks our label."""
    for path in (*_WORKLOADS.values(), "/api/v1/pods"):
        group, _, plural = path.rpartition("/")
        for found in cluster.items(f"{group}/namespaces/{namespace}/{plural}", labelSelector=f"!{own_label}"):
            if json.dumps(name) in json.dumps(found["spec"]):
                return True
    return False


def _template(workload: Object) -> Object:
    return workload["spec"].get("jobTemplate", workload)["spec"].get("template") or {}


def _pod_spec(workload: Object) -> Object:
    return _template(workload).get("spec") or {}


def _can_make_pods(kind: str, workload: Object) -> bool:
    """What is suspended or scaled to zero can. A finished Job and a Deployment's old revision cannot."""
    if kind == "Job":
        conditions = workload.get("status", {}).get("conditions") or ()
        return not any(c["type"] in ("Complete", "Failed") and c["status"] == "True" for c in conditions)
    if kind == "ReplicaSet":
        owners = {owner["kind"] for owner in workload["metadata"].get("ownerReferences") or ()}
        return workload["spec"].get("replicas") != 0 or "Deployment" not in owners
    return True


def _show(kind: str, found: Object) -> str:
    return f"{kind} {found['metadata']['namespace']}/{found['metadata']['name']}"
