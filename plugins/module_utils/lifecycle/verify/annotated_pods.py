"""Finds the containers that lack their annotated devices, while the NRI plugin is not there to say."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

from ...cdi import registry
from ...nri import edits, install, status
from ...runtime.cri.containers import Container, pod_annotations, running


def problems(socket: str) -> list[str]:
    if (found := status.read()) and found.connected:
        return []
    try:
        names = sorted(lacking(running(socket), pod_annotations(socket), registry.resolve(registry.DEFAULT)))
    except OSError:  # A runtime that does not answer is a problem of its own.
        return []
    return [install.missed(names)] if names else []


def lacking(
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
