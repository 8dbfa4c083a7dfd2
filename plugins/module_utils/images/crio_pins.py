"""CRI-O pins by a list in its config. A later file replaces that list, so ours repeats the admin's."""

from __future__ import annotations

import json
import re
import time
from collections.abc import Collection
from pathlib import Path

from ..base.errors import GpunodeError
from ..base.process import run
from ..host.changes import Changes
from ..runtime.crio.binary import Binary
from ..runtime.crio.daemon import Daemon
from ..runtime.crio.files import PINS, DropIn, Files, load_order
from ..runtime.crio.node import locate
from ..runtime.rollout import turn

_HEADER = (
    "# Written by gpunode.k8s, format 1. Edits are lost: pin your images in another file, and play again.\n"
)
_LIST = re.compile(r"(?ms)^pinned_images = \[(.*?)\]$")
_RELOAD_SECONDS = 15


class Pins:
    """Making one refuses what would stand in the way."""

    def __init__(self, binary: Binary, daemon: Daemon) -> None:
        self._daemon = daemon
        self._files = files = Files.read(*locate(None, None, daemon))
        self._path = str(Path(files.folder, PINS))
        self._before = files.texts.get(self._path)
        if self._before is not None and not self._before.startswith(_HEADER.partition(" Edits")[0]):
            raise GpunodeError(f"{self._path} is not of this release of gpunode.k8s. Rename or remove it.")
        others = {path: text for path, text in files.texts.items() if path != self._path}
        for path, text in others.items():
            later = path != files.root and load_order(path) > load_order(self._path)
            if later and re.search(r"(?m)^[^#\n]*\bpinned_images\b", text):
                raise GpunodeError(
                    f"{path} would undo the pins in {PINS}. Give it a name that sorts earlier."
                )
        found = _LIST.search(binary.validate(others, daemon.flags))
        self._admins: list[str] = re.findall(r'"([^"]+)"', found[1]) if found else []

    def ensure(self, changes: Changes, names: Collection[str]) -> bool:
        """Returns whether the daemon has them."""
        pins = list(dict.fromkeys([*self._admins, *sorted(names)]))
        listed = "".join(f"    {json.dumps(name)},\n" for name in pins)
        text = f"{_HEADER}\n[crio.image]\npinned_images = [\n{listed}]\n" if names else None
        differs = text != self._before
        if differs:
            changes.note(self._path, self._before or "", text or "")
        if differs and not changes.check_mode:
            with turn(self._files.folder):
                DropIn(self._path, self._before, text).make()
            self._before = text
        if not differs and self._live(names):
            return True
        if {"runtimes", "default-runtime"}.intersection(self._daemon.flags):
            changes.warn(
                f"CRI-O takes the pins in {self._path} at its next restart. A reload would lose the runtime "
                f"handlers that the flags of {self._daemon.unit} give it."
            )
            return False
        changes.note(self._daemon.unit, "", "reloaded")
        if not changes.check_mode:
            self._reload(names)
        return True

    def _live(self, names: Collection[str]) -> bool:
        status = self._daemon.status()
        return status is not None and set(names) <= set(status.pinned_images)

    def _reload(self, names: Collection[str]) -> None:
        run(["systemctl", "reload", "--", self._daemon.unit])
        deadline = time.monotonic() + _RELOAD_SECONDS
        while not self._live(names):
            if time.monotonic() > deadline:
                raise GpunodeError(
                    f"CRI-O has not taken the pins in {self._path}. Pins need 1.28 or later; "
                    f"`journalctl -u {self._daemon.unit}` says why a reload failed."
                )
            time.sleep(0.2)
