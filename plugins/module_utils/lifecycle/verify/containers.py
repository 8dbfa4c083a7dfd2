"""Finds the running containers that lack a GPU which the kubelet, or an annotation, gave them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from ...base.names import some
from ...cdi import registry
from ...cri.containers import Container, pod_annotations, running
from ...host import processes
from ...kubelet import allocations
from ...kubelet.device_list import uuid_of
from ...kubelet.devices import CHECKPOINT, VENDOR
from ...nri import edits, install, status

Given = Mapping[tuple[str, str], Iterable[str]]
"""The UUIDs of GPUs and MIG devices, by pod UID and container name."""


def problems(socket: str, minors: Mapping[str, int], checkpoint: Path = CHECKPOINT) -> list[str]:
    given: dict[tuple[str, str], set[str]] = {}
    for uid, container, (resource, id) in allocations.container_entries(checkpoint):
        if resource.startswith(VENDOR):
            given.setdefault((uid, container), set()).add(uuid_of(id))
    try:
        names = sorted(lacking(running(socket), given, minors)) if given else []
    except OSError:  # A runtime that does not answer is a problem of its own.
        return []
    if not names:
        return []
    return [
        f"These containers run without the GPUs that the kubelet gave them: {some(names)}. Run site.yml, "
        "then delete their pods. Without CDI, a pod needs `runtimeClassName: nvidia` unless that is the "
        "default handler."
    ]


def lacking(
    containers: Iterable[Container], given: Given, minors: Mapping[str, int], proc: Path = processes.PROC
) -> Iterator[str]:
    for container in containers:
        uuids = given.get((container.pod_uid, container.name.rpartition("/")[2]), ())
        nodes = {f"nvidia{minors[uuid]}" for uuid in uuids if uuid in minors}
        # It may end while we look.
        with suppress(OSError):
            if nodes and not _is_equipped(container, nodes, proc / str(container.pid)):
                yield container.name


def _is_equipped(container: Container, nodes: set[str], process: Path) -> bool:
    # The spec counts too, since the process of a sandboxed container is not the workload.
    listed = {Path(it["path"]).name for it in container.spec.get("linux", {}).get("devices") or ()}
    if not nodes <= listed | {it.name for it in (process / "root/dev").iterdir()}:
        return False
    if not container.privileged:
        return True
    # It has every node of the host in any case, so only the driver's libraries tell.
    mounts = (it["destination"] for it in container.spec.get("mounts") or ())
    return any("libcuda.so" in it for it in mounts) or b"libcuda.so" in (process / "mountinfo").read_bytes()


def annotation_problems(socket: str) -> list[str]:
    """A connected NRI plugin reports these itself."""
    if (found := status.read()) and found.connected:
        return []
    try:
        specs = registry.resolve(registry.DEFAULT)
        names = sorted(lacking_annotated(running(socket), pod_annotations(socket), specs))
    except OSError:  # A runtime that does not answer is a problem of its own.
        return []
    return [install.missed(names)] if names else []


def lacking_annotated(
    containers: Iterable[Container], annotations: Mapping[str, Mapping[str, str]], specs: registry.Registry
) -> Iterator[str]:
    """`annotations` are by pod UID."""
    for container in containers:
        spec = container.spec
        present = edits.Present(
            env=frozenset(spec.get("process", {}).get("env") or ()),
            nodes=frozenset(it["path"] for it in spec.get("linux", {}).get("devices") or ()),
            mounts=frozenset((it["destination"], it.get("source", "")) for it in spec.get("mounts") or ()),
        )
        name = container.name.rpartition("/")[2]
        if edits.went_without(annotations.get(container.pod_uid, {}), name, present, specs):
            yield container.name
