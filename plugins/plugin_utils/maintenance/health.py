"""Reads what the cluster says of a node before it is disrupted, and waits until that holds again."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from ...module_utils.base.errors import GpunodeError
from ...module_utils.base.names import some
from ...module_utils.base.waiting import Deadline
from ...module_utils.kubelet.devices import VENDOR
from ..kube import lookup, pods
from ..kube.client.api import Cluster, Node


def has_workloads(cluster: Cluster, node: str) -> bool:
    """Whether it has a pod that is neither static nor a DaemonSet's."""
    return any(pods.controller_kind(pod) not in ("DaemonSet", "Node") for pod in cluster.pods(node))


def has_gpus(counts: dict[str, str]) -> bool:
    return any(name.startswith(VENDOR) and count != "0" for name, count in counts.items())


def _ready_static_pods(cluster: Cluster, node: str) -> frozenset[str]:
    return frozenset(
        pods.name_of(pod)
        for pod in cluster.pods(node)
        if pods.controller_kind(pod) == "Node"
        and any((it["type"], it["status"]) == ("Ready", "True") for it in pod["status"].get("conditions", ()))
    )


@dataclass(frozen=True)
class Health:
    """Only what worked before is waited for: a new cluster may have no network yet, and so no Ready node."""

    cluster: Cluster
    node: str
    ready: bool
    static_pods: frozenset[str] = frozenset()
    """The control plane's, under kubeadm and RKE2."""
    boot_id: str | None = None
    """The Node has to report this one, since its status is from before the reboot until then."""
    gpus: bool = False

    @classmethod
    def read(cls, cluster: Cluster, node: Node) -> Health:
        static_pods = frozenset[str]()
        with suppress(GpunodeError):
            static_pods = _ready_static_pods(cluster, node.name)
        return cls(cluster, node.name, node.ready == "True", static_pods)

    def problem(self) -> str | None:
        try:
            node = lookup.by_name(self.cluster, self.node)
            if self.boot_id not in (None, node.boot_id):
                return "Its kubelet has not reported to the cluster since the reboot."
            if self.ready and node.ready != "True":
                return f"The Node {self.node} is not Ready."
            if self.static_pods and (down := self.static_pods - _ready_static_pods(self.cluster, self.node)):
                return f"These static pods are not ready: {some(sorted(down))}."
        except GpunodeError as error:
            return str(error)
        if self.gpus and not has_gpus(node.allocatable):
            return "It advertises no healthy GPU. Run `gpunode doctor` on it."
        return None

    def wait(self, seconds: float, while_waiting: Callable[[], None]) -> None:
        def healthy() -> bool:
            while_waiting()
            return self.problem() is None

        if not Deadline(seconds).wait_until(healthy, pause=1) and (problem := self.problem()):
            raise GpunodeError(f"{self.node} is not back in service after {seconds:g} s. {problem}")
