"""Finds the cluster's workloads whose future pods would lose their GPUs once the toolkit is hardened."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any

from ...module_utils.kubelet.plugin_pod import KEY_LABEL
from ...module_utils.runtime.engines import VARIABLE
from ...module_utils.toolkit.closing import MOUNTS, READ_BY_TOOLKIT, asks_by_variable
from ..framework import run_memory
from ..kube import pods
from ..kube.client.api import Cluster, Node, Object
from ..kube.runtime_class import CLASSES

_PLACEMENT = ("nodeName", "nodeSelector", "affinity", "tolerations")
_MEMORY = "toolkit workloads"
_NRI_ANNOTATION = "nvidia.cdi.k8s.io/"
_Environments = Mapping[str, Mapping[str, str]]


def listed(cluster: Cluster, play: str) -> list[Object]:
    """The workloads that could rely on the variable. The first host of a play lists them for all."""
    with run_memory.entry(_MEMORY, play, cluster.identity) as shared:
        if "found" not in shared:
            classes = {it["metadata"]["name"]: it for it in cluster.items(CLASSES)}
            found = (_candidate(name, template, classes) for name, template in pods.templates(cluster))
            shared["found"] = [it for it in found if it]
        return list(shared["found"])


def forget(cluster: Cluster, play: str) -> None:
    """Have the next host list them again, as one has changed."""
    with run_memory.entry(_MEMORY, play, cluster.identity) as shared:
        shared.clear()


def relying(
    candidates: Iterable[Object],
    node: Node,
    handlers: Collection[str],
    read_images: Callable[[list[str]], _Environments],
) -> list[str]:
    """`handlers` are the node's that run the toolkit, with "" for a default one that does.

    `read_images` gives the environments of those images that the node has.
    """
    here = [it for it in candidates if it["handler"] in handlers and pods.allows(it["placement"], node)]
    unsettled = {
        it["image"] for each in here for it in each["containers"] if VARIABLE not in it["environment"]
    }
    images = read_images(sorted(unsettled)) if unsettled else {}
    return sorted(it["name"] for it in here if any(_asks(each, it, images) for each in it["containers"]))


def _asks(container: Object, workload: Object, images: _Environments) -> bool:
    environment = container["environment"]
    if VARIABLE in environment or container["image"] in images:
        return asks_by_variable({**images.get(container["image"], {}), **environment})
    # Nothing is known of its image. A pod names NVIDIA's class for no other reason than to get GPUs.
    return bool(workload["handler"])


def _candidate(name: str, template: Object, classes: Mapping[str, Object]) -> Object | None:
    spec, metadata = template.get("spec") or {}, template.get("metadata") or {}
    default: Object = {"handler": ""}
    chosen = classes.get(spec["runtimeClassName"]) if spec.get("runtimeClassName") else default
    by_nri = any(key.startswith(_NRI_ANNOTATION) for key in metadata.get("annotations") or ())
    if chosen is None or by_nri or KEY_LABEL in (metadata.get("labels") or {}):
        return None
    if not (containers := list(_containers(spec))):
        return None
    placement, added = {key: spec.get(key) for key in _PLACEMENT}, chosen.get("scheduling") or {}
    placement["nodeSelector"] = {**(spec.get("nodeSelector") or {}), **(added.get("nodeSelector") or {})}
    placement["tolerations"] = [*(spec.get("tolerations") or ()), *(added.get("tolerations") or ())]
    placement["affinity"] = {"nodeAffinity": (spec.get("affinity") or {}).get("nodeAffinity")}
    return {"name": name, "handler": chosen["handler"], "placement": placement, "containers": containers}


def _containers(spec: Object) -> Iterator[Object]:
    """Those with no other way to a GPU. Beside one that has, only a request in the spec counts."""
    everyone = [*(spec.get("initContainers") or ()), *(spec.get("containers") or ())]
    others = [it for it in everyone if not _has_own_way(it)]
    for container in others:
        environment = {
            it["name"]: it.get("value", "all" if "valueFrom" in it else "")
            for it in container.get("env") or ()
            if it["name"] in READ_BY_TOOLKIT
        }
        if VARIABLE in environment or len(others) == len(everyone):
            yield {"image": container.get("image", ""), "environment": environment}


def _has_own_way(container: dict[str, Any]) -> bool:
    security = container.get("securityContext") or {}
    added = {it.upper().removeprefix("CAP_") for it in (security.get("capabilities") or {}).get("add") or ()}
    return bool(
        security.get("privileged")
        or added & {"SYS_ADMIN", "ALL"}
        or pods.limits({"spec": {"containers": [container]}})
        or (container.get("resources") or {}).get("claims")
        or any(it["mountPath"].startswith(MOUNTS) for it in container.get("volumeMounts") or ())
    )
