"""Whether a pod's spec allows a node, by the rules of the scheduler that do not depend on the node's load."""

from __future__ import annotations

from collections.abc import Mapping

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
