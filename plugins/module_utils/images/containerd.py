"""containerd's namespace k8s.io, filled through ctr."""

from __future__ import annotations

import shutil
import subprocess
import tempfile
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Callable

from .. import versions
from ..core.errors import GpunodeError
from ..core.process import last_lines, run, search_path
from ..node.changes import Changes
from ..node.kubernetes import Runtime
from ..node.space import Needs
from . import layout, names
from .cri_images import Held, Images
from .model import Archive, Image, packed_size, unpacked_size
from .store import IMPORT_SECONDS

_PIN = "io.cri-containerd.pinned"
_SNAPSHOTTER = "io.containerd.snapshotter.v1."


class Containerd:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._cri = runtime, Images(runtime.socket)
        self._release = versions.key(runtime.version or "0")
        # From 2.0 the daemon does the work by default, and unpacks only for the snapshotter in its config.
        self._local = ["--local"] * (self._release >= (2,))

    def find(self, name: str) -> Held | None:
        return self._cri.find(name)

    def shortcut(self, image: Image) -> Callable[[], None] | None:
        held = None if names.digest(image.name) else self.find(image.id)
        if held is None:
            return None
        # Only an image that came under a new name has a record under its ID.
        source = (*held.tags, *held.digests, image.id)[0]

        def tag() -> None:
            run(self._ctr("tag", *self._local, "--force", source, image.name))
            self._cri.await_ids([image])

        return tag

    def needs(self, images: Sequence[Image]) -> Needs:
        self._ctr()
        return [(self._cri.folder.parent, packed_size(images)), (self._cri.folder, unpacked_size(images))]

    def load(self, archive: Archive, images: Sequence[Image]) -> None:
        for platform in sorted({image.platform for image in images}):
            self._import(archive, [image for image in images if image.platform == platform], platform)
        self._cri.await_ids(images)

    def _import(self, archive: Archive, images: Sequence[Image], platform: str) -> None:
        folder = self._cri.folder.name
        snapshotter = [f"--snapshotter={folder.removeprefix(_SNAPSHOTTER)}"] * folder.startswith(_SNAPSHOTTER)
        # Without the platform, it would also look for the 32-bit manifest that an index lists.
        argv = self._ctr("import", *self._local, *snapshotter, f"--platform={platform}", "-")
        with (
            tempfile.TemporaryFile() as log,
            subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=log, stderr=log) as ctr,
        ):
            assert ctr.stdin
            try:
                # It stops reading when it fails, and then says why.
                with suppress(BrokenPipeError), ctr.stdin:
                    layout.write_tars(archive, [(images, ctr.stdin)], digest_names=True)
                ctr.wait(IMPORT_SECONDS)
            except subprocess.TimeoutExpired as error:
                raise GpunodeError(f"ctr did not import {archive.path} in {IMPORT_SECONDS} s.") from error
            finally:
                ctr.kill()
            if ctr.returncode != 0:
                log.seek(0)
                said = last_lines(log.read().decode(errors="replace"), 5)
                raise GpunodeError(f"containerd did not take {', '.join(it.name for it in images)}:\n{said}")

    def pin(
        self, changes: Changes, new: Mapping[str, str], wanted: Collection[str], ours: Collection[str]
    ) -> None:
        # Earlier ones see the label only after a restart, if at all.
        honoured = self._release >= (1, 7, 10) or (1, 6, 25) <= self._release < (1, 7)
        if wanted and not honoured:
            changes.warnings.append(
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
            for name in (*new, *loose):
                run(self._ctr("label", name, f"{_PIN}=pinned"))
            self._cri.await_pins([*new, *loose] if honoured else [])
            # k3s pins an image under its digest too, which outlasts the tag's move.
            for old in filter(None, map(self.find, filter(None, new.values()))):
                for name in set(old.digests).difference(ours) if old.pinned and not old.tags else ():
                    run(self._ctr("label", name, f"{_PIN}="))

    def users(self, name: str) -> list[str]:
        return self._cri.users(name)

    def remove(self, name: str, kept: Collection[str]) -> None:
        image = self.find(name)
        if image is None:
            return
        # CRI takes all of an image's names at once.
        if {*image.tags, *set(kept).intersection(image.digests)} - {name}:
            run(self._ctr("remove", name))
        else:
            self._cri.remove(image.id)
        self._cri.await_gone(name)

    def _ctr(self, *arguments: str) -> list[str]:
        runtime = self._runtime
        if runtime.distribution == "k0s" and runtime.program:
            program = [runtime.program, "ctr"]
        elif found := shutil.which("ctr", path=f"{Path(runtime.executable).parent}:{search_path()}"):
            program = [found]
        else:
            raise GpunodeError(
                f"There is no ctr beside {runtime.executable} or on PATH. Install containerd's."
            )
        return [*program, "--address", runtime.socket, "--namespace", "k8s.io", "images", *arguments]
