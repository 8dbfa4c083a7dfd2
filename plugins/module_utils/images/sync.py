"""Brings a store to the wanted images, or takes them out. All that can be refused comes before any change."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from ..base import stored
from ..base.errors import GpunodeError
from ..base.files import write_atomically
from ..base.names import some
from ..base.paths import STATE_FILE
from ..host import space
from ..host.changes import Changes
from ..host.space import Needs
from . import contents, names, tarstream
from .model import Archive, Image, StoredImage, blobs_of, packed_size
from .selection import SelectedImage
from .store import ImageStore

RECORD = STATE_FILE.with_name("images.json")
_RECORD_FIX = "Move the file away, and import all the images again."


def load_record(path: Path) -> dict[str, str]:
    """The ID of each name that was imported. In the state file, they would mark the host as a GPU node."""
    return (
        stored.read(path, lambda it: {name: str(id) for name, id in it["images"].items()}, _RECORD_FIX) or {}
    )


def save_record(path: Path, images: Mapping[str, str]) -> None:
    if not images:
        path.unlink(missing_ok=True)
        return
    write_atomically(path, stored.render({"images": dict(sorted(images.items()))}))


# What a tar file has besides its blobs.
_OVERHEAD = 1 << 20


@dataclass(frozen=True)
class Transfer:
    """What the controller has to send of one archive."""

    path: str
    names: list[str]
    whole: bool
    """Whether the file itself will do. Otherwise it sends one with only these images."""
    size: int


@dataclass(frozen=True)
class Shipment:
    """How archives that lie on the controller reach the node, one at a time."""

    directory: Path
    arrived: Mapping[str, str]
    """The copy on the node, by the archive's path on the controller."""

    def needs(self, transfers: Sequence[Transfer]) -> Needs:
        """What has arrived is deleted before the next comes."""
        freed = sum(Path(copy).stat().st_size for copy in self.arrived.values())
        return [(self.directory, max([0, *(transfer.size - freed for transfer in transfers)]))]


class Sync:
    def __init__(self, changes: Changes, store: ImageStore, record_file: Path = RECORD) -> None:
        self._changes, self._store, self._record_file = changes, store, record_file
        self._ours = load_record(record_file)
        self.changed: list[str] = []
        """The names whose image has changed, or would."""

    def present(
        self, wanted: Sequence[SelectedImage], keep_free_percent: int, shipment: Shipment | None
    ) -> list[Transfer]:
        """Does all that needs no further transfer, and returns those. A dry run returns them too."""
        store, dry = self._store, self._changes.check_mode
        store.clean(self._changes)
        before = {it.image.name: held.id for it in wanted if (held := store.find(it.image.name))}
        packed = store.not_unpacked([it.image for it in wanted if before.get(it.image.name) == it.image.id])
        lacking = [it for it in wanted if before.get(it.image.name) != it.image.id or it.image.name in packed]
        shortcuts = {it.image.name: step for it in lacking if (step := store.shortcut(it.image))}
        loads: dict[str, tuple[Archive, list[Image]]] = {}
        for it in (it for it in lacking if it.image.name not in shortcuts):
            loads.setdefault(it.archive.path, (it.archive, []))[1].append(it.image)
        transfers = [
            _transfer(archive, images, wanted)
            for archive, images in loads.values()
            if shipment and archive.path not in shipment.arrived
        ]
        # What only has to be unpacked needs no room for its blobs.
        arriving = [replace(it.image, blobs={}) for it in lacking if it.image.name in packed & set(shortcuts)]
        arriving += [image for _, images in loads.values() for image in images]
        if arriving:
            space.require(
                [*store.needs(arriving), *(shipment.needs(transfers) if shipment else ())], keep_free_percent
            )
        later = set() if dry else {name for transfer in transfers for name in transfer.names}
        now = {it.image.name: it.image.id for it in wanted if it.image.name not in later}
        self.changed = [it.image.name for it in lacking if it.image.name in now]
        for name in self.changed:
            self._changes.note(
                name, f"{now[name]}, not unpacked" if name in packed else before.get(name, ""), now[name]
            )
        adopted = [name for name in now if name not in self.changed and self._ours.get(name) != now[name]]
        if adopted:
            self._changes.note(str(self._record_file), "", "\n".join(adopted))
        new = {name: before.get(name, "") for name in (*self.changed, *adopted)}
        recorded = self._ours
        self._keep({**recorded, **now})
        try:
            if not dry:
                for step in shortcuts.values():
                    step()
                for archive, images in loads.values():
                    if images[0].name not in later:
                        store.load(_local(archive, images, shipment), images)
        except (GpunodeError, OSError):
            # The first error has the cause.
            with suppress(GpunodeError, OSError):
                self._keep_what_arrived(recorded, [it.image for it in wanted if it.image.name in new], new)
            raise
        store.pin(self._changes, new, list(now), self._ours)
        return transfers

    def _keep_what_arrived(
        self, recorded: Mapping[str, str], images: Sequence[Image], before: Mapping[str, str]
    ) -> None:
        """After a failed import, record and pin only the images that are whole."""
        found = [it for it in images if (held := self._store.find(it.name)) and held.id == it.id]
        packed = self._store.not_unpacked(found)
        whole = {image.name: image.id for image in found if image.name not in packed}
        self._keep({**recorded, **whole})
        if whole:
            self._store.pin(self._changes, {name: before[name] for name in whole}, list(whole), self._ours)

    def absent(self, unwanted: Sequence[str]) -> None:
        self._store.clean(self._changes)
        held = {name: found for name in unwanted if (found := self._store.find(name))}
        staying = {name: why for name, image in held.items() if (why := _why_it_stays(name, image, unwanted))}
        self._changes.report.warnings += [f"{name} stays, as {why}." for name, why in staying.items()]
        unwanted = [name for name in unwanted if name not in staying]
        held = {name: image for name, image in held.items() if name in unwanted}
        if busy := [
            f"{name} is in use by {some(users)}." for name in held if (users := self._store.users(name))
        ]:
            raise GpunodeError(
                "\n".join(
                    [
                        *busy,
                        "A container could not restart without it, so no image was removed. End those pods.",
                    ]
                )
            )
        kept = {name: id for name, id in self._ours.items() if name not in unwanted}
        self.changed = list(held)
        for name, image in held.items():
            self._changes.note(name, image.id, "")
            if not self._changes.check_mode:
                self._store.remove(name, kept)
        if forgotten := [name for name in self._ours if name not in kept and name not in held]:
            self._changes.note(str(self._record_file), "\n".join(forgotten), "")
        # A failed import can have left something that `find` does not show.
        for name in () if self._changes.check_mode else forgotten:
            self._store.remove(name, kept)
        self._keep(kept)
        self._store.pin(self._changes, {}, [], self._ours)

    def _keep(self, ours: dict[str, str]) -> None:
        if ours != self._ours and not self._changes.check_mode:
            save_record(self._record_file, ours)
        self._ours = ours


def _why_it_stays(name: str, image: StoredImage, unwanted: Sequence[str]) -> str | None:
    if names.is_pause(name):
        return "no pod starts without the pause image"
    tags = [tag for tag in image.tags if tag not in unwanted]
    return f"the image also has the tag {some(tags)}" if tags and names.digest(name) else None


def _transfer(archive: Archive, images: Sequence[Image], wanted: Sequence[SelectedImage]) -> Transfer:
    size = packed_size(images) + _OVERHEAD
    all_lack = len(images) == sum(it.archive is archive for it in wanted)
    whole = all_lack and archive.size <= size and tarstream.can_read(archive.compression)
    return Transfer(archive.path, [image.name for image in images], whole, archive.size if whole else size)


def _local(archive: Archive, images: Sequence[Image], shipment: Shipment | None) -> Archive:
    if shipment is None:
        return archive
    path = shipment.arrived[archive.path]
    members = {name: file.digest for name, file in contents.read(Path(path), decompress=False).files.items()}
    if not set(blobs_of(images)) <= set(members.values()):
        raise GpunodeError(
            f"{archive.path} changed, or was damaged on its way to the node. Re-run the playbook."
        )
    return replace(archive, path=path, members=members)
