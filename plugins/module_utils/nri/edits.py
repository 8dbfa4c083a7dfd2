"""What CDI devices do to a container, how much of that it already has, and which runtimes apply them from
NRI.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..cdi.device_nodes import gives_a_gpu
from ..cdi.registry import Registry, Resolved
from . import keys
from .identity import is_cap, names_one_gpu
from .keys import MalformedError

# containerd 2.0 calls itself by the last part of its Go module's path.
_NAMES = {"v2": "containerd"}
# From the first version up to, and without, the second.
_HONOURING = {
    "containerd": (((1, 7, 30), (1, 8, 0)), ((2, 1, 0), None)),
    "cri-o": (((1, 34, 0), None),),
}
_VERSION = re.compile(r"v?([0-9]{1,4})\.([0-9]{1,4})\.([0-9]{1,4})(?![0-9])([-~.]?(?:alpha|beta|rc|dev))?")


def describe(name: str, version: str) -> str:
    return f"{_NAMES.get(name, name) or 'an unnamed runtime'} {version}".strip()


def honours_cdi_devices(name: str, version: str) -> bool:
    """False when in doubt, as applying the specs directly works everywhere."""
    parts = _VERSION.match(version.strip())
    if not parts:
        return False
    number, is_prerelease = tuple(map(int, parts.groups()[:3])), bool(parts[4])
    return any(
        (number > first if is_prerelease else number >= first) and (end is None or number < end)
        for first, end in _HONOURING.get(name, ())
    )


Item = dict[str, Any]


@dataclass
class Edits:
    """The items are those of the specs."""

    env: dict[str, str] = field(default_factory=dict)
    nodes: dict[str, Item] = field(default_factory=dict)  # By their path in the container.
    mounts: dict[str, Item] = field(default_factory=dict)  # The same.
    hooks: list[Item] = field(default_factory=list)
    groups: set[int] = field(default_factory=set)
    others: set[str] = field(default_factory=set)  # The names of further fields that are set.


@dataclass(frozen=True)
class Present:
    """What the runtime says that a container has."""

    cdi_devices: frozenset[str] = frozenset()  # Most runtimes report none.
    env: frozenset[str] = frozenset()  # As KEY=value.
    nodes: frozenset[str] = frozenset()
    mounts: frozenset[tuple[str, str]] = frozenset()  # The path in the container, and on the host.
    hooks: frozenset[tuple[str, ...]] = frozenset()  # The path, then the arguments.


def merge(devices: Iterable[Resolved]) -> Edits:
    """As CDI does: a file's own edits come once, before its first device, and the later item wins."""
    merged = Edits()
    for edits in _in_order(devices):
        merged.env.update(str(setting).partition("=")[::2] for setting in edits.get("env") or ())
        merged.nodes.update((node["path"], node) for node in edits.get("deviceNodes") or ())
        merged.mounts.update((mount["containerPath"], mount) for mount in edits.get("mounts") or ())
        merged.hooks += edits.get("hooks") or ()
        merged.groups.update(filter(None, edits.get("additionalGids") or ()))
        merged.others.update(key for key in ("intelRdt", "netDevices") if edits.get(key))
    return merged


def _in_order(devices: Iterable[Resolved]) -> Iterator[Item]:
    seen: set[Path] = set()
    for resolved in devices:
        if resolved.path not in seen:
            seen.add(resolved.path)
            yield resolved.spec.get("containerEdits") or {}
        yield resolved.device["containerEdits"]


def lacking(edits: Edits, present: Present) -> Edits:
    """The part that would change the container."""
    nodes = {path: node for path, node in edits.nodes.items() if path not in present.nodes}
    return Edits(
        {key: value for key, value in edits.env.items() if f"{key}={value}" not in present.env},
        nodes,
        {path: it for path, it in edits.mounts.items() if (path, it["hostPath"]) not in present.mounts},
        [hook for hook in edits.hooks if (hook["path"], *(hook.get("args") or ())) not in present.hooks],
        edits.groups - {node.get("gid") for path, node in edits.nodes.items() if path not in nodes},
        edits.others,
    )


def has_all(present: Present, name: str, device: Resolved) -> bool:
    """Whether injecting the device would add nothing, as when the device plugin gave it."""
    return name in present.cdi_devices or lacking(merge([device]), present) == Edits()


def was_given(present: Present, name: str, device: Resolved) -> bool:
    """Whether a running container got the device, from this spec or an earlier version of it.

    A privileged container has every node anyway, so the libraries have to show too.
    """
    if name in present.cdi_devices:
        return True
    edits = merge([device])
    absent = lacking(edits, present)
    if not edits.nodes and not edits.mounts:
        return not absent.env
    # Shared nodes and, in `all`, those of MIG instances are added to a spec while containers run.
    telling = {
        path for path in edits.nodes if gives_a_gpu(path) and (names_one_gpu(name) or not is_cap(path))
    }
    has_nodes = (telling or edits.nodes.keys()).isdisjoint(absent.nodes)
    return has_nodes and (not edits.mounts or len(absent.mounts) < len(edits.mounts))


def went_without(
    annotations: Mapping[str, str], container: str, present: Present, registry: Registry
) -> bool:
    """Whether a running container lacks a device that its pod's annotations ask for."""
    try:
        names = keys.requested(annotations, container)
    except MalformedError:
        return True  # The plugin would not have let it start.
    # A spec may have gone since, and then any GPU shows that the container was served.
    has_a_gpu = any(map(gives_a_gpu, present.nodes))
    return not all(
        was_given(present, name, registry.devices[name])
        if name in registry.devices
        else has_a_gpu or name in present.cdi_devices
        for name in names
    )
