"""The running containers, as any CRI runtime describes them."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ..containerd import cri

# ListContainersRequest(filter=(state=(state=CONTAINER_RUNNING))).
_RUNNING = b"\x0a\x04\x12\x02\x08\x01"
_VERBOSE = b"\x10\x01"
_VARINT, _BYTES = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}
_LABELS = ("io.kubernetes.pod.namespace", "io.kubernetes.pod.name", "io.kubernetes.container.name")


@dataclass(frozen=True)
class Container:
    name: str
    """namespace/pod/container."""
    pid: int
    spec: dict[str, Any]
    """The OCI spec as the runtime made it. The toolkit rewrites the copy on disk, and the environment."""


def running(socket: str) -> Iterator[Container]:
    """Raises OSError if the runtime does not answer."""
    answer = cri.call(socket, "ListContainers", _RUNNING)
    # An error is as empty as an empty list.
    if not answer and not cri.call(socket, "Version", b""):
        raise OSError("it does not serve CRI")
    for listed in _fields(answer, 1):
        labels = _mapping(listed, 8)
        id = next(_fields(listed, 1))
        status = cri.call(socket, "ContainerStatus", bytes([0x0A, len(id), *id]) + _VERBOSE)
        # One that has just ended has no details.
        info = json.loads(_mapping(status, 2).get("info") or "{}")
        if info.get("pid") and info.get("runtimeSpec"):
            name = "/".join(labels.get(label, "?") for label in _LABELS)
            yield Container(name, info["pid"], info["runtimeSpec"])


def _mapping(message: bytes, number: int) -> dict[str, str]:
    def text(entry: bytes, part: int) -> str:
        return next(_fields(entry, part), b"").decode("utf-8", "replace")

    return {text(entry, 1): text(entry, 2) for entry in _fields(message, number)}


def _fields(message: bytes, number: int) -> Iterator[bytes]:
    """The strings or messages in one field of a protobuf message. A bare node has no library for that."""
    at = 0
    while at < len(message):
        tag, at = _varint(message, at)
        if tag & 7 in (_VARINT, _BYTES):
            value, at = _varint(message, at)
            size = value if tag & 7 == _BYTES else 0
        else:
            size = _FIXED_SIZES[tag & 7]
        if tag == number << 3 | _BYTES:
            yield message[at : at + size]
        at += size


def _varint(message: bytes, start: int) -> tuple[int, int]:
    end = next(at for at in range(start, len(message)) if message[at] < 0x80) + 1
    return sum((byte & 0x7F) << 7 * place for place, byte in enumerate(message[start:end])), end
