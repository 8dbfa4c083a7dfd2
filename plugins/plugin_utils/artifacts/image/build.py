"""Builds the image as an OCI archive, once for each release of the program and each architecture."""

from __future__ import annotations

import gzip
import hashlib
import io
import json
import tarfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ....module_utils.base.errors import GpunodeError
from ....module_utils.base.locks import exclusive
from ....module_utils.host.system import ARCHITECTURES
from ....module_utils.images import sources
from ....module_utils.images.formats import MEDIA, NAME, REFERENCE, blob_name
from .. import program
from ..fetching import targets
from ..fetching.debs import Debs
from . import layers

# No registry has this name, so nothing can be pulled in its place.
REPOSITORY = "gpunode.invalid/gpunode"
_WAIT_SECONDS = 3600


@dataclass(frozen=True)
class BuiltImage:
    path: Path
    name: str
    digest: str


def file_name(architecture: str) -> str:
    """It changes with the source that the image holds, its pinned wheels and this recipe."""
    recipe = hashlib.sha256(Path(layers.__file__).read_bytes() + Path(__file__).read_bytes()).hexdigest()
    release = program.image_id(program.Target(recipe, layers.PYTHON, architecture))
    return f"gpunode-{release}-{architecture}.tar.gz"


def ensure(architecture: str, repositories: Sequence[Any], cache: Path) -> BuiltImage:
    target, directory = targets.for_image(architecture, repositories), cache / "image"
    path = directory / file_name(architecture)
    try:
        with exclusive(directory / "lock", _WAIT_SECONDS, "Another build of the image", "Let it end."):
            if not path.exists():
                debs = Debs(target, [], directory / architecture).fetch_named(layers.PACKAGES)
                wheels = program.wheels(cache, program.Target("", layers.PYTHON, architecture))
                own = layers.program(
                    [*(wheel.read_bytes() for wheel in wheels), program.archive(program.image_files())]
                )
                _write(path, _layout([layers.system(deb.path for deb in debs), own], architecture))
    except (GpunodeError, OSError) as error:
        raise GpunodeError(
            f"The controller cannot build the plugin's image. {error}\nIt needs apt and Debian 13's archive, "
            "or a mirror in device_plugin_image_repositories. Or give an image in device_plugin_image."
        ) from error
    return describe(path, cache)


def describe(path: Path, cache: Path) -> BuiltImage:
    (image,) = sources.read([path], cache / "images", [], remember=True)[0].images
    return BuiltImage(path, image.name, image.digest)


def _layout(contents: Sequence[bytes], architecture: str) -> dict[str, bytes]:
    """The layers are not compressed, as the digest would then depend on the controller's zlib."""
    files = {"oci-layout": b'{"imageLayoutVersion": "1.0.0"}'}

    def store(kind: str, content: object) -> dict[str, Any]:
        data = content if isinstance(content, bytes) else json.dumps(content, sort_keys=True).encode()
        digest = f"sha256:{hashlib.sha256(data).hexdigest()}"
        files[blob_name(digest)] = data
        return {"mediaType": f"{MEDIA}.{kind}", "digest": digest, "size": len(data)}

    stored, release = [store("layer.v1.tar", content) for content in contents], program.release()
    labels = {"title": "gpunode", "version": release, "licenses": "Apache-2.0"}
    settings = {
        "Entrypoint": [layers.PROGRAM, "serve"],
        # NVIDIA's own manifest relies on its image for these two.
        "Env": ["PATH=/usr/bin", "NVIDIA_VISIBLE_DEVICES=all", "NVIDIA_DRIVER_CAPABILITIES=utility"],
        "Labels": {f"org.opencontainers.image.{key}": value for key, value in labels.items()},
    }
    rootfs = {"type": "layers", "diff_ids": [layer["digest"] for layer in stored]}
    platform = {"os": "linux", "architecture": ARCHITECTURES[architecture]}
    config = store("config.v1+json", {**platform, "config": settings, "rootfs": rootfs})
    fields = {
        "schemaVersion": 2,
        "mediaType": f"{MEDIA}.manifest.v1+json",
        "config": config,
        "layers": stored,
    }
    name = f"{REPOSITORY}:{release}-{config['digest'].partition(':')[2][:12]}"
    entry = {**store("manifest.v1+json", fields), "annotations": {NAME: name, REFERENCE: name}}
    return {**files, "index.json": json.dumps({"schemaVersion": 2, "manifests": [entry]}).encode()}


def _write(path: Path, files: dict[str, bytes]) -> None:
    partial = path.with_suffix(".part")
    with (
        partial.open("wb") as file,
        gzip.GzipFile("", "wb", compresslevel=3, fileobj=file, mtime=0) as packed,
        tarfile.open(fileobj=packed, mode="w") as tar,
    ):
        for name, data in sorted(files.items()):
            header = tarfile.TarInfo(name)
            header.size = len(data)
            tar.addfile(header, io.BytesIO(data))
    partial.rename(path)
