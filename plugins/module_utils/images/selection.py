"""Selects the image that each name is to stand for on a node."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ..base.errors import GpunodeError
from ..host.system import ARCHITECTURES
from . import names
from .model import Archive, Image, blobs_of
from .tarstream import damaged


@dataclass(frozen=True)
class SelectedImage:
    archive: Archive
    image: Image


def platform_of(machine: str) -> str:
    return f"linux/{ARCHITECTURES.get(machine, machine)}"


def fits(image: Image, platform: str) -> bool:
    return f"{image.platform}/".startswith(f"{platform}/")


def select(archives: Sequence[Archive], platform: str, default_name: str | None) -> list[SelectedImage]:
    chosen: dict[str, SelectedImage] = {}
    for archive in archives:
        for image in _for_platform(archive, platform, default_name):
            first = chosen.setdefault(image.name, SelectedImage(archive, image))
            if first.image.id != image.id:
                places = " and ".join(dict.fromkeys([first.archive.path, archive.path]))
                raise GpunodeError(f"Two different images in {places} are named {image.name}. Keep one.")
    return list(chosen.values())


def named(archive: Archive, default_name: str | None) -> Iterator[Image]:
    """The archive's images, for every platform, under their normalised names."""
    if not archive.images:
        raise GpunodeError(f"{archive.path} holds no image that a container can run. Export it again.")
    with_name = {image.id for image in archive.images if image.name}
    for image in archive.images:
        if not image.name and image.id in with_name:
            continue
        if not (image.name or default_name):
            has = f"only the tag {image.tag}" if image.tag else "no name"
            raise GpunodeError(
                f"The image in {archive.path} has {has}. Export it under its full name, or set default_name."
            )
        try:
            name = names.normalise(image.name or default_name or "", image.tag)
        except GpunodeError as error:
            raise GpunodeError(f"{archive.path}: {error}") from error
        yield replace(image, name=name, tag="")


def _for_platform(archive: Archive, platform: str, default_name: str | None) -> Iterator[Image]:
    by_name: dict[str, list[Image]] = {}
    for image in named(archive, default_name):
        by_name.setdefault(image.name, []).append(image)
    for name, images in by_name.items():
        fitting = [image for image in images if fits(image, platform)]
        if not fitting:
            offered = ", ".join(sorted({image.platform for image in images if not image.fault})) or "none"
            raise GpunodeError(
                f"{name} in {archive.path} is for the wrong architecture: {offered}, and this node is "
                f"{platform}. Export it for that platform."
            )
        # The plainest variant runs on every processor, and is the one that the runtimes look for.
        plainest = min(image.platform for image in fitting)
        plain = [image for image in fitting if image.platform == plainest]
        for image in plain:
            if image.in_index and plainest != platform:
                raise GpunodeError(
                    f"{name} in {archive.path} is for the wrong platform: its index lists {plainest}, and "
                    f"the runtime looks for {platform}. Export it for that. If the node's processor is "
                    f"new enough, `skopeo --override-variant={plainest.rpartition('/')[2]} copy` exports "
                    "it with no index."
                )
            if image.fault:
                raise damaged(archive.path, f"for {name} on {platform}, {image.fault}")
            if names.digest(name) not in ("", image.digest):
                raise GpunodeError(
                    f"{name} in {archive.path} has the digest {image.digest}, as the export has rewritten "
                    "its manifest. Give it a tag, or use `skopeo copy --all --preserve-digests`."
                )
            # An index can list one image in several compressions, and the runtimes differ in their choice.
            yield replace(image, blobs=blobs_of(it for it in plain if it.digest == image.digest))
