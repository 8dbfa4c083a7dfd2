"""Normalises image names to the form under which the kubelet's runtime looks them up."""

from __future__ import annotations

import re

from ..base.errors import GpunodeError

_LABEL = r"[A-Za-z0-9](?:[A-Za-z0-9-]*[A-Za-z0-9])?"
_REGISTRY = re.compile(rf"(?:{_LABEL}(?:\.{_LABEL})*|\[[0-9A-Fa-f:]+\])(?::[0-9]+)?")
_COMPONENT = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_REST = re.compile(
    rf"(?P<path>{_COMPONENT}(?:/{_COMPONENT})*)(?::(?P<tag>\w[\w.-]{{0,127}}))?"
    r"(?:@(?P<digest>sha256:[0-9a-f]{64}))?",
    re.ASCII,
)
_HUB = "docker.io"
_LONGEST_PATH = 255


def normalise(name: str, default_tag: str = "") -> str:
    """`foo` is docker.io/library/foo:latest, and a digest displaces a tag."""
    registry, slash, rest = name.partition("/")
    if not (slash and (registry == "localhost" or re.search("[.:A-Z]", registry))):
        registry, rest = _HUB, name
    found = _REST.fullmatch(rest)
    if is_id(name) or not (found and _REGISTRY.fullmatch(registry) and len(found["path"]) <= _LONGEST_PATH):
        raise GpunodeError(
            f"{name!r} is not an image name. Give one such as registry.example.com/team/app:1.0, with its "
            "path in lower case."
        )
    registry, path = _HUB if registry == f"index.{_HUB}" else registry, found["path"]
    if registry == _HUB and "/" not in path:
        path = f"library/{path}"
    if found["digest"]:
        return f"{registry}/{path}@{found['digest']}"
    if default_tag and not found["tag"]:
        return normalise(f"{registry}/{path}:{default_tag}")
    return f"{registry}/{path}:{found['tag'] or 'latest'}"


def is_id(name: str) -> bool:
    return re.fullmatch("(sha256:)?[0-9a-f]{64}", name) is not None


def repository(name: str) -> str:
    """Of a normalised name."""
    return name.partition("@")[0] if "@" in name else name.rpartition(":")[0]


def digest(name: str) -> str:
    """Empty for a name with a tag."""
    return name.partition("@")[2]


def is_pause(name: str) -> bool:
    """Runtimes do not all say which image holds their pods, but every distribution calls it so."""
    return re.search(r"[/-]pause(-amd64|-arm64)?$", repository(name)) is not None
