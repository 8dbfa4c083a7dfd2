"""Archives with only the images that a node lacks, made on the controller."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from pathlib import Path

from ...module_utils.base.errors import GpunodeError
from ...module_utils.base.locks import exclusive
from ...module_utils.host import space
from ...module_utils.images import layout
from ...module_utils.images.model import Archive, Image, packed_size
from ...module_utils.images.store import IMPORT_SECONDS


def pack(archive: Archive, images: Sequence[Image], folder: Path) -> Path:
    """Nodes that lack the same images share one file."""
    key = hashlib.sha256(repr([(it.name, it.digest, it.id) for it in images]).encode()).hexdigest()
    path = folder / f"gpunode-{key[:32]}.tar"
    with exclusive(path.with_suffix(".lock"), IMPORT_SECONDS, "Another node's worker", "Let it end."):
        if not path.exists():
            partial = path.with_suffix(".tmp")
            try:
                space.require([(folder, packed_size(images))], 0)
                with partial.open("wb") as file:
                    layout.write_tars(archive, [(images, file)])
                partial.rename(path)
            except (GpunodeError, OSError) as error:
                partial.unlink(missing_ok=True)
                raise GpunodeError(
                    f"The controller cannot repack {archive.path} in ANSIBLE_LOCAL_TEMP. {error}"
                ) from error
    return path
