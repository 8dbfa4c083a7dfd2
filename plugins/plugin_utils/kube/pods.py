"""What a pod's object says about its GPUs, its owner and its state."""

from __future__ import annotations

from collections import Counter

from ...module_utils.kubelet.devices import VENDOR
from ...module_utils.nri.keys import requested_by_any
from .capacity import count_of
from .client.api import Object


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
