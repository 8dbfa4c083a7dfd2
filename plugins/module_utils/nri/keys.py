"""Reads what a pod's annotations ask for, and has the refusals that end up in the pod's events."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress

from ..base.errors import GpunodeError
from ..base.names import DNS_LABEL
from ..plugin_config.values import shown


class MalformedError(GpunodeError):
    """The annotation cannot be understood."""


class DeniedError(GpunodeError):
    """The pod may not have what it asks for."""


class TakenError(DeniedError):
    """Another pod holds the GPU."""


PREFIX = "nvidia.cdi.k8s.io"
_POD_KEYS = (f"{PREFIX}/pod", PREFIX)
_CONTAINER_KEY = f"{PREFIX}/container."
_NAME = re.compile(r"[A-Za-z][\w.-]*/[A-Za-z][\w.-]*=[A-Za-z0-9][\w.:-]*", re.ASCII)


def ours(annotations: Mapping[str, str]) -> dict[str, str]:
    return {key: annotations[key] for key in sorted(annotations) if key.partition("/")[0] == PREFIX}


def named_containers(annotations: Mapping[str, str]) -> list[str]:
    """The containers that have a key of their own."""
    names = (key.removeprefix(_CONTAINER_KEY) for key in annotations if key.startswith(_CONTAINER_KEY))
    return [name for name in names if DNS_LABEL.fullmatch(name)]


def requested(annotations: Mapping[str, str], container: str) -> list[str]:
    """The container's devices, from the first of its own key and the pod's two."""
    if (own := _CONTAINER_KEY + container) in annotations:
        return _names(own, annotations[own])
    # A misspelt key may have been meant for any container without one.
    if strays := ours(annotations).keys() - {*_POD_KEYS, *_container_keys(annotations)}:
        raise MalformedError(
            f"The annotation {shown(min(strays))} is not known. "
            f"Use {_CONTAINER_KEY}NAME with a container's name, or {_POD_KEYS[0]}."
        )
    return [name for key in _pod_key(annotations) for name in _names(key, annotations[key])]


def requested_by_any(annotations: Mapping[str, str]) -> list[str]:
    """The devices of every key that can take effect. A malformed one cannot."""
    names = []
    for key in (*_container_keys(annotations), *_pod_key(annotations)):
        with suppress(MalformedError):
            names += _names(key, annotations[key])
    return list(dict.fromkeys(names))


def _container_keys(annotations: Mapping[str, str]) -> list[str]:
    return [_CONTAINER_KEY + name for name in named_containers(annotations)]


def _pod_key(annotations: Mapping[str, str]) -> list[str]:
    return [key for key in _POD_KEYS if key in annotations][:1]


def _names(key: str, value: str) -> list[str]:
    names = [name.strip() for name in value.split(",")]
    for name in names:
        if not _NAME.fullmatch(name):
            fault = f"has {shown(name)}" if name else "has an empty item" if names[1:] else "is empty"
            raise MalformedError(
                f"The annotation {key} {fault}. List CDI devices of the form vendor/class=name, "
                "such as nvidia.com/gpu=0, with commas between them."
            )
    return list(dict.fromkeys(names))
