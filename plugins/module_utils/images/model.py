"""Describes what an archive or a node holds, as plain values."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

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
