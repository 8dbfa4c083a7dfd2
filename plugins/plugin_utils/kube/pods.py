"""Reads from a pod's object its GPUs, its owner, its state and the nodes that it may run on."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

from ...module_utils.kubelet.devices import VENDOR
from ...module_utils.nri.keys import requested_by_any
from .capacity import count_of
from .client.api import Node, Object

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
# Such as a cordon's. They pass, and the pod can come then.
_PASSING_TAINTS = "node.kubernetes.io/"


def allows(spec: Object, node: Node) -> bool:
    if spec.get("nodeName"):
        return bool(spec["nodeName"] == node.name)
    required = ((spec.get("affinity") or {}).get("nodeAffinity") or {}).get(REQUIRED)
    taints = [
        it
        for it in node.taints
        if it["effect"] != "PreferNoSchedule" and not it["key"].startswith(_PASSING_TAINTS)
    ]
    return (
        (spec.get("nodeSelector") or {}).items() <= node.labels.items()
        and (not required or any(_matches(term, node) for term in required["nodeSelectorTerms"]))
        and all(any(_tolerates(it, taint) for it in spec.get("tolerations") or ()) for taint in taints)
    )


def _matches(term: Object, node: Node) -> bool:
    results = [_holds(it, node.labels) for it in term.get("matchExpressions") or ()]
    results += [_holds(it, {"metadata.name": node.name}) for it in term.get("matchFields") or ()]
    return bool(results) and all(results)


def _holds(requirement: Object, labels: Mapping[str, str]) -> bool:
    value, operator = labels.get(requirement["key"]), str(requirement["operator"])
    values: list[str] = requirement.get("values") or []
    if operator in ("Gt", "Lt"):
        try:
            difference = int(value or "") - int(values[0])
        except ValueError:
            return False
        return difference > 0 if operator == "Gt" else difference < 0
    if operator in ("Exists", "DoesNotExist"):
        return (value is not None) == (operator == "Exists")
    return (value in values) == (operator == "In")


def _tolerates(toleration: Object, taint: Mapping[str, str]) -> bool:
    return (
        toleration.get("effect") in (None, "", taint["effect"])
        and toleration.get("key") in (None, "", taint["key"])
        and (toleration.get("operator") == "Exists" or toleration.get("value", "") == taint.get("value", ""))
    )


def name_of(pod: Object) -> str:
    return f"{pod['metadata']['namespace']}/{pod['metadata']['name']}"


def collection(namespace: str) -> str:
    return f"/api/v1/namespaces/{namespace}/pods"


def controller(pod: Object) -> Object:
    """The reference to the owner that would replace it. Empty for a bare pod."""
    owners = pod["metadata"].get("ownerReferences") or ()
    return next((owner for owner in owners if owner.get("controller")), {})


def controller_kind(pod: Object) -> str | None:
    return controller(pod).get("kind")


def is_ready(pod: Object) -> bool:
    return any((it["type"], it["status"]) == ("Ready", "True") for it in pod["status"].get("conditions", ()))


def is_terminating(pod: Object) -> bool:
    return "deletionTimestamp" in pod["metadata"]


def scratch_volumes(pod: Object) -> list[str]:
    """The volumes on disk that are deleted with the pod. Any other medium is memory or huge pages."""
    return [
        it["name"]
        for it in pod["spec"].get("volumes") or ()
        if "ephemeral" in it or ("emptyDir" in it and not it["emptyDir"].get("medium"))
    ]


def asks_for_gpus(pod: Object) -> bool:
    """By a limit, or by an annotation for the NRI plugin."""
    devices = requested_by_any(pod["metadata"].get("annotations") or {})
    return bool(limits(pod)) or any(f"{VENDOR}gpu=" in name for name in devices)


def limits(pod: Object) -> Counter[str]:
    """Init containers run one at a time, and pass their devices on."""

    def of(container: Object) -> Counter[str]:
        asked = (container.get("resources") or {}).get("limits") or {}
        return Counter({name: count_of(asked[name]) or 0 for name in asked if name.startswith(VENDOR)})

    total = sum(map(of, pod["spec"]["containers"]), Counter[str]())
    for container in pod["spec"].get("initContainers") or ():
        total |= of(container)
    return total
