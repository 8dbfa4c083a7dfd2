"""containerd's namespace k8s.io, filled through ctr."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Callable

from ..base import versions
from ..base.errors import GpunodeError
from ..host.changes import Changes
from ..host.space import Needs
from ..runtime.discovery import Runtime
from . import layout, names
from .cri_images import Images
from .ctr import Ctr
from .model import Archive, Held, Image, packed_size, unpacked_size

_PIN = "io.cri-containerd.pinned"
# A distribution marks what it imports from its directory, and unpins that once the file is gone.
_IMPORT_LABELS = {
    "k3s": "io.cattle.k3s.pinned",
    "rke2": "io.cattle.rke2.pinned",
    "k0s": "io.k0sproject.ocibundle-paths",
}
# ctr names an image before it unpacks it, and CRI shows it from then on. So it comes under this name first.
_STAGING = "gpunode.invalid/importing"


class Containerd:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._cri = runtime, Images(runtime.socket)
        self._ctr = Ctr(runtime, self._cri.folder)
        self._release = versions.key(runtime.version or "0")

    def find(self, name: str) -> Held | None:
        return self._cri.find(name)

    def clean(self, changes: Changes) -> None:
        if staged := self._ctr.names_in(_STAGING):
            changes.note("unfinished imports", "\n".join(staged), "")
            if not changes.check_mode:
                self._unstage(staged)

    def not_unpacked(self, images: Sequence[Image]) -> set[str]:
        # An image with no layers has no snapshot.
        checks = self._ctr.check([image.name for image in images if image.unpacked])
        return {name for name, check in checks.items() if not check.unpacked}

    def shortcut(self, image: Image) -> Callable[[], None] | None:
        held = self.find(image.id)
        if held is None:
            return None
        # Only an image that came under a new name has a record under its ID.
        source = (*held.tags, *held.digests, image.id)[0]
        checks = self._ctr.check([source, image.name])

        def tag() -> None:
            self._ctr.tag(source, image.name)
            self._cri.await_ids([image])

        if source in checks and checks[source].unpacked and not names.digest(image.name):
            return tag
        own = checks.get(image.name)
        return partial(self._name, [image]) if own and own.complete and own.digest == image.digest else None

    def needs(self, images: Sequence[Image]) -> Needs:
        return [(self._cri.folder.parent, packed_size(images)), (self._cri.folder, unpacked_size(images))]

    def load(self, archive: Archive, images: Sequence[Image]) -> None:
        self._remove_hidden([image.name for image in images if not self.find(image.name)])
        for platform in sorted({image.platform for image in images}):
            self._import(archive, [image for image in images if image.platform == platform])

    def _import(self, archive: Archive, images: Sequence[Image]) -> None:
        """They have one platform."""
        staged = [replace(it, name=f"{_STAGING}:{it.digest.removeprefix('sha256:')}") for it in images]
        try:
            self._ctr.import_tar(
                lambda sink: layout.write_tars(archive, [(staged, sink)]), images[0].platform, _listed(images)
            )
            self._cri.await_ids(staged)
            self._name(images)
        except GpunodeError:
            # The first error has the cause. If this fails too, the next run cleans up.
            with suppress(GpunodeError):
                self._unstage(self._ctr.names_in(_STAGING))
            raise
        self._unstage({image.name for image in staged})

    def _name(self, images: Sequence[Image]) -> None:
        """Point the names at blobs that are there, and unpack what is not yet unpacked."""
        self._ctr.import_tar(partial(layout.write_names, images), images[0].platform, _listed(images))
        self._cri.await_ids(images)

    def _unstage(self, staged: Collection[str]) -> None:
        """Remove the staging names, and the content that nothing else has."""
        for name in staged:
            # CRI adds a record under the image's ID when it notices one, and that has to go too.
            with suppress(GpunodeError):
                self._cri.await_name(name)
            held = self.find(name)
            if held and not self.users(name):
                self.remove(name, held.digests)
            else:
                self._ctr.remove(name)
                self._cri.await_gone(name)

    def _remove_hidden(self, hidden: Sequence[str]) -> None:
        """CRI does not show a record for another platform, so the kubelet would never collect it."""
        for name, check in self._ctr.check(hidden).items():
            by_digest = f"{names.repository(name)}@{check.digest}"
            for record in {name} if self.find(by_digest) else {name, by_digest}:
                self._ctr.remove(record)

    def pin(
        self, changes: Changes, new: Mapping[str, str], wanted: Collection[str], ours: Collection[str]
    ) -> None:
        # Earlier ones see the label only after a restart, if at all.
        honoured = self._release >= (1, 7, 10) or (1, 6, 25) <= self._release < (1, 7)
        if wanted and not honoured:
            changes.warn(
                f"containerd {self._runtime.version} does not pin images, so the kubelet may remove them. "
                "Upgrade it to 1.7.10 or later."
            )
        loose = [
            name
            for name in wanted
            if honoured and name not in new and (it := self.find(name)) and not it.pinned
        ]
        if loose:
            changes.note("pinned images", "", "\n".join(loose))
        if not changes.check_mode:
            labels = {_PIN: "pinned"}
            if mark := _IMPORT_LABELS.get(self._runtime.distribution or ""):
                labels[mark] = ""
            for name in (*new, *loose):
                self._ctr.label(name, labels)
            self._cri.await_pins([*new, *loose] if honoured else [])
            # k3s pins an image under its digest too, which outlasts the tag's move.
            for old in filter(None, map(self.find, filter(None, new.values()))):
                for name in set(old.digests).difference(ours) if old.pinned and not old.tags else ():
                    self._ctr.label(name, {_PIN: ""})

    def users(self, name: str) -> list[str]:
        return self._cri.users(name)

    def remove(self, name: str, kept: Collection[str]) -> None:
        image = self.find(name)
        if image is None:
            self._remove_hidden([name])
            return
        # CRI takes all of an image's names at once.
        if {*image.tags, *set(kept).intersection(image.digests)} - {name}:
            self._ctr.remove(name)
        else:
            self._cri.remove(image.id)
        self._cri.await_gone(name)


def _listed(images: Sequence[Image]) -> str:
    return ", ".join(image.name for image in images)
