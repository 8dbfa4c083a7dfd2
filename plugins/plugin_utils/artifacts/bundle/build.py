"""Builds a bundle. Downloads stay in the cache, so a build that was cut short goes on where it was."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ....module_utils.base.digests import sha256
from ....module_utils.base.errors import GpunodeError
from ....module_utils.base.locks import exclusive
from ....module_utils.host import space
from .. import program
from ..fetching.parts import Part
from ..fetching.targets import BundleTarget
from ..image import build as own_image
from . import archive, controller, images, manifest, packages, signature
from .archive import Head
from .manifest import Manifest, ManifestEntry

_WAIT_SECONDS = 7200


@dataclass(frozen=True)
class Recipe:
    dest: Path
    targets: Sequence[BundleTarget]
    images: Sequence[str]
    controller: tuple[str, str]
    """Its Python and its architecture."""
    signing_key: Path | None
    cache: Path
    image_repositories: Sequence[Any] | None
    """For the plugin's image. None leaves that out."""


@dataclass(frozen=True)
class BuiltBundle:
    manifest: Manifest
    before: Manifest | None
    changed: bool
    sha256: str | None
    """Of the file. None where check mode has not written it."""


def build(recipe: Recipe, find: Callable[[str], Path], check_mode: bool, warnings: list[str]) -> BuiltBundle:
    dest, work = recipe.dest, recipe.cache / "build"
    if not dest.parent.is_dir():
        raise GpunodeError(f"The directory of {dest} does not exist. Create it.")
    old = _replaceable(dest)
    if recipe.signing_key:
        signature.sign(b"", recipe.signing_key)
    with exclusive(work / "lock", _WAIT_SECONDS, "Another build", "Let it end."):
        listed, parts = _collect(recipe, find, work, warnings)
        text = listed.encode()
        head = Head(text, signature.sign(text, recipe.signing_key) if recipe.signing_key else None)
        before, same = None, False
        with suppress(GpunodeError):
            before = manifest.decode(old.manifest, dest) if old else None
            if old and old.manifest == text and signature.signer(old) == signature.signer(head):
                archive.check(dest, listed)
                same = True
        if not (same or check_mode):
            space.require([(dest.parent, sum(entry.size for entry in listed.files.values()))], 0)
            archive.write(dest, head, {name: part.path for name, part in parts.items()})
        return BuiltBundle(listed, before, not same, sha256(dest) if same or not check_mode else None)


def _replaceable(dest: Path) -> Head | None:
    try:
        return archive.head(dest) if dest.exists() else None
    except (GpunodeError, OSError) as error:
        raise GpunodeError(f"{dest} exists and is no bundle. Remove it, or choose another name.") from error


def _collect(
    recipe: Recipe, find: Callable[[str], Path], work: Path, warnings: list[str]
) -> tuple[Manifest, dict[str, Part]]:
    groups: dict[tuple[str, str], list[BundleTarget]] = {}
    for target in recipe.targets:
        groups.setdefault((target.os, target.system.architecture), []).append(target)
    parts = images.collect(recipe.images, {architecture for _, architecture in groups}, find, work, warnings)
    platforms = []
    for targets in groups.values():
        platform, files = packages.collect(targets, work, warnings)
        platforms.append(platform)
        parts.update(files)
        for python in platform.pythons:
            directory = manifest.wheels_directory(python, platform.architecture)
            wheels = program.wheels(recipe.cache, program.Target("python3", python, platform.architecture))
            parts.update({f"{directory}/{path.name}": controller.wheel(path) for path in wheels})
    for architecture in {architecture for _, architecture in groups}:
        if recipe.image_repositories is not None:
            image = own_image.ensure(architecture, recipe.image_repositories, recipe.cache)
            parts[f"{manifest.OWN_IMAGES}/{image.path.name}"] = Part(image.path, "generated", image.name)
    parts.update(controller.collect(*recipe.controller, work))
    release, entries = program.release(), {name: entry_of(part) for name, part in parts.items()}
    parts[manifest.SBOM] = Part(work / manifest.SBOM, "generated")
    parts[manifest.SBOM].path.write_bytes(manifest.sbom(release, entries))
    return Manifest(release, platforms, {**entries, manifest.SBOM: entry_of(parts[manifest.SBOM])}), parts


def entry_of(part: Part) -> ManifestEntry:
    origin = re.sub(r"://[^/@]*@", "://", part.origin)
    return ManifestEntry(sha256(part.path), part.path.stat().st_size, origin, part.name, part.version)
