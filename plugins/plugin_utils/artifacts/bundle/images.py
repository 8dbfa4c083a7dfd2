"""Collects a bundle's images: the user's archives, and those that skopeo fetches from a registry."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path

from ....module_utils.base.errors import GpunodeError
from ....module_utils.base.process import run
from ....module_utils.images import names, selection, sources
from ....module_utils.images.model import Archive
from ....module_utils.images.store import IMPORT_SECONDS
from ..fetching import parts
from ..fetching.parts import Part

REGISTRY = "docker://"


def collect(
    given: Sequence[str],
    architectures: Collection[str],
    find: Callable[[str], Path],
    cache: Path,
    warnings: list[str],
) -> dict[str, Part]:
    platforms = sorted(map(selection.platform_of, architectures))
    origins: dict[str, str] = {}
    paths = []
    for entry in given:
        if entry.startswith(REGISTRY):
            name = names.normalise(entry.removeprefix(REGISTRY))
            pulled = list(_pull(name, platforms, cache / "pulled"))
            origins.update(dict.fromkeys(map(str, pulled), f"{REGISTRY}{name}"))
            paths += pulled
        else:
            paths.append(find(entry))
    archives = sources.read(paths, cache / "images", warnings, remember=True)
    for platform in platforms:
        # Refuses now what a node would refuse.
        selection.select([it for it in archives if _serves(it, platform)], platform, None)
    files = {}
    for number, archive in enumerate(archives, 1):
        if not any(_serves(archive, platform) for platform in platforms):
            offered = ", ".join(sorted({image.platform for image in archive.images})) or "none"
            raise GpunodeError(
                f"{archive.path} is for the wrong architecture: {offered}, and the targets are "
                f"{', '.join(platforms)}. Export it for those."
            )
        path = Path(archive.path)
        listed = " ".join(sorted({image.name for image in selection.named(archive, None)}))
        part = Part(path, origins.get(archive.path, f"file:{path.name}"), listed)
        files[f"images/{number}-{parts.file_name(part)}"] = part
    return files


def _serves(archive: Archive, platform: str) -> bool:
    return any(selection.fits(image, platform) for image in archive.images)


def _pull(name: str, platforms: Sequence[str], directory: Path) -> Iterator[Path]:
    """A digest may be that of an index, which stays whole only with every platform."""
    parts.require_programs(f"The image {name}", skopeo="skopeo")
    directory.mkdir(exist_ok=True)
    manifest = run(["skopeo", "inspect", "--raw", f"{REGISTRY}{name}"], timeout=300).stdout
    for platform in ["all"] if names.digest(name) else platforms:
        key = hashlib.sha256(f"{name} {platform} {manifest}".encode()).hexdigest()[:16]
        path = directory / f"{names.repository(name).rpartition('/')[2]}-{key}.tar"
        if not path.exists():
            if platform == "all":
                argv = ["skopeo", "copy", "--all", "--preserve-digests"]
            else:
                argv = [
                    "skopeo",
                    "--override-os=linux",
                    f"--override-arch={platform.partition('/')[2]}",
                    "copy",
                ]
            partial = path.with_suffix(".part")
            partial.unlink(missing_ok=True)
            run(
                [*argv, "--quiet", f"{REGISTRY}{name}", f"oci-archive:{partial}:{name}"],
                timeout=IMPORT_SECONDS,
            )
            partial.rename(path)
        yield path
