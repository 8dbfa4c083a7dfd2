"""Waiting until the scheduler and a node's kubelet agree.

The kubelet fails a pod for good if it lacks a healthy device for it. The scheduler goes by the Node's status,
which is up to ten seconds old.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from ...module_utils.base.waiting import Deadline
from . import lookup, pods
from .capacity import count_of
from .client.api import Cluster, UnavailableError

_BINDING_SECONDS = 1  # For a pod that the scheduler had chosen the node for just before the cordon.
_ADMISSION_SECONDS = 30
STATUS_SECONDS = 60


def await_arrivals(cluster: Cluster, node: str) -> None:
    """After a cordon, wait until the kubelet has admitted every GPU pod that is bound to it."""

    def admitted() -> bool:
        with suppress(UnavailableError):
            return all("startTime" in pod.get("status", {}) for pod in cluster.pods(node) if pods.limits(pod))
        return False

    time.sleep(_BINDING_SECONDS)
    # A kubelet that takes longer is down, and admits them later from the new devices.
    Deadline(_ADMISSION_SECONDS).wait_until(admitted)


def await_status(cluster: Cluster, node: str, healthy: Callable[[], Mapping[str, int]]) -> bool:
    """Wait until the Node promises no more of any resource than its kubelet has. False after a timeout."""

    def honest() -> bool:
        with suppress(UnavailableError):
            promised = lookup.by_name(cluster, node).allocatable
            return all((count_of(promised.get(name, "0")) or 0) <= has for name, has in healthy().items())
        return False

    def steady() -> bool:
        """A plugin that has just started may not have told the kubelet yet."""
        if not honest():
            return False
        time.sleep(1)
        return honest()

    return Deadline(STATUS_SECONDS).wait_until(steady, pause=1)
