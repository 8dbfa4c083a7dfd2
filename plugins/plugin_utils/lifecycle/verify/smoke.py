"""Real pods on one node: one that asks for a GPU, one that asks for none, and the user's CUDA workload."""

from __future__ import annotations

import re
import uuid
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from ....module_utils.base.errors import GpunodeError
from ....module_utils.base.waiting import Deadline
from ...kube import lookup, pods
from ...kube.capacity import count_of
from ...kube.client.api import Cluster, Node, Object

_LABEL = "gpunode.k8s/smoke-test"
_LOOK = "echo /dev/nvidia[0-9]* > /dev/termination-log"
_SECONDS = 300
_HOPELESS = ("ErrImageNeverPull", "ImagePullBackOff", "InvalidImageName", "CreateContainerError")


class AllInUseError(Exception):
    """No failure of the node's."""


@dataclass(frozen=True)
class Smoke:
    cluster: Cluster
    node: Node
    namespace: str
    runtime_class: str | None

    def sweep(self) -> None:
        """Remove this node's test pods, also those of a run that was killed."""
        kind, selector = pods.collection(self.namespace), f"{_LABEL}={self._mark}"

        def gone() -> bool:
            found = list(self.cluster.items(kind, labelSelector=selector))
            for pod in (it for it in found if "deletionTimestamp" not in it["metadata"]):
                self.cluster.delete(kind, pod, dry_run=False)
            return not found

        if not Deadline(60).wait_until(lambda: Deadline(30).retry(gone, lookup.TRANSIENT)):
            raise GpunodeError(f"A test pod in {self.namespace} does not end. See that the kubelet runs.")

    def free_resource(self, offered: Collection[str]) -> str:
        used = sum(map(pods.limits, self.cluster.pods(self.node.name)), Counter[str]())
        for name in offered:
            if (count_of(self.node.allocatable.get(name)) or 0) > used[name]:
                return name
        raise AllInUseError

    def require_isolation(self, image: str, resource: str | None, given: Callable[[str], set[int]]) -> None:
        """`given` has the minors that the kubelet has allocated to a pod's UID."""
        look = self._container("look", image, resource, ["sh", "-c", _LOOK])
        # The kubelet forgets the devices of a pod that has ended.
        hold = self._container("hold", image, resource, ["sleep", str(_SECONDS)])
        with self._run({"initContainers": [look], "containers": [hold]}, "initContainerStatuses") as (
            uid,
            text,
        ):
            seen = set(map(int, re.findall(r"/dev/nvidia(\d+)", text)))
            expected = given(uid) if resource else set()
        if seen != expected or len(seen) != bool(resource):
            raise GpunodeError(
                f"A pod that asked for {f'one {resource}' if resource else 'no GPU'} sees {_nodes(seen)}, "
                f"and was allocated {_nodes(expected)}. Run site.yml, and check the default runtime handler."
            )

    def require_success(self, image: str, resource: str) -> None:
        with self._run({"containers": [self._container("cuda", image, resource, None)]}, "containerStatuses"):
            pass

    @property
    def _mark(self) -> str:
        """A node's name may be too long for a label."""
        return uuid.uuid5(uuid.NAMESPACE_DNS, self.node.name).hex

    def _container(self, name: str, image: str, resource: str | None, command: list[str] | None) -> Object:
        security = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
        return {
            "name": name,
            "image": image,
            "imagePullPolicy": "IfNotPresent",
            "command": command,
            "resources": {"limits": {resource: 1} if resource else {}},
            "securityContext": security,
            "terminationMessagePolicy": "FallbackToLogsOnError",
        }

    @contextmanager
    def _run(self, containers: Object, statuses: str) -> Iterator[tuple[str, str]]:
        """Gives the pod's UID and its first container's last words, once that has succeeded."""
        name, kind = f"gpunode-smoke-{uuid.uuid4().hex[:8]}", pods.collection(self.namespace)
        # Through the scheduler, which would otherwise give the same GPU to another pod.
        here = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [self.node.name]}]}
        spec = {
            **containers,
            "affinity": {
                "nodeAffinity": {
                    "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [here]}
                }
            },
            "tolerations": [{"operator": "Exists"}],
            "runtimeClassName": self.runtime_class,
            "restartPolicy": "Never",
            "activeDeadlineSeconds": _SECONDS,
            "terminationGracePeriodSeconds": 1,
            "automountServiceAccountToken": False,
            "securityContext": {
                "runAsNonRoot": True,
                "runAsUser": 65534,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
        }
        body = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": {_LABEL: self._mark}}}
        try:
            self.cluster.create(kind, {**body, "spec": spec}, dry_run=False)
            Deadline(_SECONDS).wait_until(lambda: _settled(self.cluster.get(kind, name) or {}, statuses))
            pod = self.cluster.get(kind, name) or {}
            state = _state(pod, statuses)
            if (ended := state.get("terminated")) is None or ended["exitCode"] != 0:
                image = next(iter(containers.values()))[0]["image"]
                raise GpunodeError(f"The test pod of {image} did not succeed. {_trouble(pod, state)}")
            yield pod["metadata"]["uid"], ended.get("message", "")
        finally:
            self.sweep()


def _state(pod: Object, statuses: str) -> Object:
    state: Object = (pod.get("status", {}).get(statuses) or [{}])[0].get("state", {})
    return state


def _settled(pod: Object, statuses: str) -> bool:
    state, status = _state(pod, statuses), pod.get("status", {"phase": "Failed"})
    refusals = [
        it.get("message", "") for it in status.get("conditions", ()) if it.get("reason") == "Unschedulable"
    ]
    if any("Insufficient nvidia.com/" in message for message in refusals):
        raise AllInUseError
    hopeless = state.get("waiting", {}).get("reason") in _HOPELESS
    return "terminated" in state or hopeless or status["phase"] == "Failed"


def _trouble(pod: Object, state: Object) -> str:
    status = pod.get("status", {})
    parts = [
        *state.values(),
        status,
        *(it for it in status.get("conditions", ()) if it["type"] == "PodScheduled"),
    ]
    words = [str(part[key]).strip() for part in parts for key in ("reason", "message") if part.get(key)]
    return f"{': '.join(words) or 'It was deleted'}. See `kubectl get events`."


def _nodes(minors: Collection[int]) -> str:
    return ", ".join(f"/dev/nvidia{minor}" for minor in sorted(minors)) or "none"
