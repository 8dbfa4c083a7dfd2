"""CRI-O's storage. CRI has no import, so skopeo writes to it beside the daemon."""

from __future__ import annotations

import shutil
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Callable

from ..base.errors import GpunodeError
from ..base.process import run, search_path
from ..host.changes import Changes
from ..host.space import Needs
from ..runtime.crio.binary import Binary
from ..runtime.crio.daemon import Daemon
from ..runtime.discovery import Runtime
from . import layout, names
from .cri_images import Images
from .crio_pins import Pins
from .model import Archive, Held, Image, packed_size, unpacked_size
from .store import IMPORT_SECONDS, remove_scratch, scratch

_SCRATCH = Path("/var/cache/gpunode/blobs")


class Crio:
    def __init__(self, runtime: Runtime) -> None:
        self._cri = Images(runtime.socket)
        daemon = Daemon(runtime.unit or "crio.service", runtime.socket)
        status = daemon.status()
        if not (status and status.storage):
            raise GpunodeError(f"CRI-O does not say where its storage is. See `journalctl -u {daemon.unit}`.")
        self._storage = f"containers-storage:{status.storage}"
        self._pins = Pins(Binary(runtime.executable), daemon)

    def find(self, name: str) -> Held | None:
        return self._cri.find(name)

    def clean(self, changes: Changes) -> None:
        remove_scratch(changes, _SCRATCH)

    def not_unpacked(self, images: Sequence[Image]) -> set[str]:
        """Its storage lists an image only once every layer is unpacked."""
        return set()

    def shortcut(self, image: Image) -> Callable[[], None] | None:
        def tag() -> None:
            with scratch(_SCRATCH):
                self._copy(f"{self._storage}@{image.id.removeprefix('sha256:')}", image)

        if names.digest(image.name) or not self.find(image.id):
            return None
        _require_skopeo()
        return tag

    def needs(self, images: Sequence[Image]) -> Needs:
        _require_skopeo()
        # skopeo makes a copy of its own.
        return [(_SCRATCH, 2 * packed_size(images)), (self._cri.folder, unpacked_size(images))]

    def load(self, archive: Archive, images: Sequence[Image]) -> None:
        with scratch(_SCRATCH):
            layout.write_folder(archive, images, _SCRATCH)
            for image in images:
                # Older skopeos find Docker's kind of manifest only as an index's single entry.
                layout.point_at(_SCRATCH, image)
                self._copy(f"oci:{_SCRATCH}", image)

    def pin(
        self, changes: Changes, new: Mapping[str, str], wanted: Collection[str], ours: Collection[str]
    ) -> None:
        # It matches only the names that an image is stored under, and finds one by digest without that.
        by_digest = filter(None, (self.find(name) for name in ours if names.digest(name)))
        pins = {*ours, *(min(held.tags) for held in by_digest if held.tags)}
        if self._pins.ensure(changes, pins) and not changes.check_mode:
            self._cri.await_pins(list(wanted))

    def users(self, name: str) -> list[str]:
        return self._cri.users(name)

    def remove(self, name: str, kept: Collection[str]) -> None:
        """CRI-O takes only the name off an image that has others."""
        self._cri.remove(name)
        if not names.digest(name):
            self._cri.await_gone(name)

    def _copy(self, source: str, image: Image) -> None:
        argv = ["skopeo", f"--tmpdir={_SCRATCH}", "copy", "--quiet", source, f"{self._storage}{image.name}"]
        run(argv, timeout=IMPORT_SECONDS)
        self._cri.await_ids([image])


def _require_skopeo() -> None:
    if not shutil.which("skopeo", path=search_path()):
        raise GpunodeError(
            "CRI-O cannot import images, and skopeo, which does it, is missing. Install skopeo."
        )
