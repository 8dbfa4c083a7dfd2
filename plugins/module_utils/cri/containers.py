"""The running containers, as any CRI runtime describes them."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from . import client, wire

# ListContainersRequest(filter=(state=(state=CONTAINER_RUNNING))).
_RUNNING = b"\x0a\x04\x12\x02\x08\x01"
# ListPodSandboxRequest(filter=(state=(state=SANDBOX_READY))).
_READY = b"\x0a\x02\x12\x00"
_VERBOSE = b"\x10\x01"
_LABELS = ("io.kubernetes.pod.namespace", "io.kubernetes.pod.name", "io.kubernetes.container.name")


@dataclass(frozen=True)
class Container:
    name: str
    """namespace/pod/container."""
    pid: int
    spec: dict[str, Any]
    """The OCI spec as the runtime made it. The toolkit rewrites the copy on disk, and the environment."""
    pod_uid: str = ""

    @property
    def pod(self) -> str:
        return self.name.rpartition("/")[0]

    @property
    def environment(self) -> dict[str, str]:
        return dict(entry.partition("=")[::2] for entry in self.spec.get("process", {}).get("env") or ())

    @property
    def privileged(self) -> bool:
        """As the toolkit judges it."""
        capabilities = self.spec.get("process", {}).get("capabilities") or {}
        return "CAP_SYS_ADMIN" in (capabilities.get("bounding") or ())


def listed(socket: str) -> Iterator[bytes]:
    """CRI's message for each. Raises OSError if the runtime does not answer."""
    answer = client.call(socket, "ListContainers", _RUNNING)
    # An error is as empty as an empty list.
    if not answer and not client.call(socket, "Version", b""):
        raise OSError("it does not serve CRI")
    return wire.fields(answer, 1)


def name_of(message: bytes) -> str:
    labels = wire.mapping(message, 8)
    return "/".join(labels.get(label, "?") for label in _LABELS)


def running(socket: str) -> Iterator[Container]:
    """Raises OSError if the runtime does not answer."""
    for message in listed(socket):
        status = client.call(
            socket, "ContainerStatus", wire.encode(1, next(wire.fields(message, 1))) + _VERBOSE
        )
        # One that has just ended has no details.
        info = json.loads(wire.mapping(status, 2).get("info") or "{}")
        if info.get("pid") and info.get("runtimeSpec"):
            uid = wire.mapping(message, 8).get("io.kubernetes.pod.uid", "")
            yield Container(name_of(message), info["pid"], info["runtimeSpec"], uid)


def pod_annotations(socket: str) -> dict[str, dict[str, str]]:
    """The annotations of each ready pod, by its UID. Raises OSError if the runtime does not answer."""
    pods = wire.fields(client.call(socket, "ListPodSandbox", _READY), 1)
    return {wire.mapping(pod, 5).get("io.kubernetes.pod.uid", ""): wire.mapping(pod, 6) for pod in pods}
