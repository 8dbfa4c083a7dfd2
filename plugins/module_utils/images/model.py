"""Describes what an archive or a node holds, as plain values, under the names by which a runtime looks
images up.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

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


PLAIN, GZIP, ZSTD = "plain", "gzip", "zstd"


@dataclass(frozen=True)
class Image:
    """One name of an image, for one platform."""

    name: str
    """As the archive has it, which may be empty, until it is selected. Then it is normalised."""
    tag: str
    """Where the archive gives nothing but a tag."""
    id: str
    """The digest of its config. Unlike a manifest's, that is the same in both kinds of archive."""
    platform: str
    """Such as linux/amd64, or linux/amd64/v3."""
    digest: str
    """Of the manifest or the index that the name stands for."""
    media_type: str
    blobs: Mapping[str, int]
    """The size of everything that it needs from the archive, by digest."""
    unpacked: Mapping[str, int]
    """The same for its layers once they are unpacked. It is an estimate where zstd is missing."""
    manifest: str = ""
    """The text behind `digest`, where the archive has none."""
    fault: str = ""
    """Why it cannot be imported. Archives often hold only some of the platforms that their index lists."""

    @property
    def in_index(self) -> bool:
        """Whether the name stands for a list of platforms, from which the runtime chooses."""
        return self.media_type.endswith((".index.v1+json", ".list.v2+json"))


@dataclass(frozen=True)
class Archive:
    path: str
    size: int
    compression: str
    images: tuple[Image, ...]
    members: Mapping[str, str]
    """The digest of each file in it, by name."""

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Archive:
        images = tuple(Image(**image) for image in fields["images"])
        return cls(fields["path"], fields["size"], fields["compression"], images, fields["members"])


@dataclass(frozen=True)
class StoredImage:
    """An image on the node, as the kubelet sees it."""

    id: str
    tags: tuple[str, ...]
    digests: tuple[str, ...]
    pinned: bool


def blobs_of(images: Iterable[Image]) -> dict[str, int]:
    return {digest: size for image in images for digest, size in image.blobs.items()}


def packed_size(images: Iterable[Image]) -> int:
    """A layer that several share counts once."""
    return sum(blobs_of(images).values())


def unpacked_size(images: Iterable[Image]) -> int:
    return sum({digest: size for image in images for digest, size in image.unpacked.items()}.values())
