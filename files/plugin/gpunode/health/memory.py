"""Follows gpus.json for the plugin, and adds to it what the plugin sees."""

from __future__ import annotations

import threading
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from ..module_utils.base.errors import GpunodeError
from ..module_utils.base.files import version_of
from ..module_utils.base.locks import locked_directory
from ..module_utils.gpu import numbering
from ..module_utils.gpu.inventory import Inventory
from ..module_utils.gpu.numbering import KnownGpus, number

_PATIENCE_SECONDS = 0.2


class GpuMemory:
    """Writes on a thread of its own, so that a stalled disk does not hold up news of a fault."""

    def __init__(self, state_dir: Path) -> None:
        self._path = state_dir / numbering.FILE
        self._version: object = object()
        self._known: KnownGpus | None = None  # None until the file could be read, or was found absent.
        self._stored: KnownGpus | None = None
        self._writer: threading.Thread | None = None
        self._numbered: tuple[object, Inventory] | None = None
        self._read_problem: str | None = None
        self._write_problem: str | None = None
        self._reported: tuple[str, ...] = ()

    @property
    def problems(self) -> tuple[str, ...]:
        return tuple(filter(None, (self._read_problem, self._write_problem)))

    def look(self) -> bool:
        """Whether the file or a problem with it has changed. A write that failed is tried again."""
        version = version_of(self._path)
        changed = version != self._version or self.problems != self._reported
        if version != self._version or self._read_problem:
            self._version = version
            try:
                self._stored, self._read_problem = numbering.read(self._path.parent), None
                # A file that goes missing renumbers nothing, and is written again.
                self._known = self._stored or self._known or KnownGpus()
            except GpunodeError as error:
                self._read_problem = str(error)
        self._reported = self.problems
        if not changed:
            self._save(0)
        return changed

    def numbered(self, found: Inventory, silent: Collection[str]) -> Inventory:
        """The inventory under the lasting indices, with the GPUs that are missing."""
        if self._known is None:
            return replace(found, numbering_error=self._read_problem)
        # Every round of readings comes here, and seldom brings news.
        if not self._numbered or self._numbered[0] != (found, silent, self._known):
            inventory, self._known = number(found, self._known, numbering.read_host(), silent)
            self._numbered = (found, silent, self._known), inventory
            self._save(_PATIENCE_SECONDS)
        return self._numbered[1]

    def _save(self, patience: float) -> None:
        due = self._known and self._known.gpus and self._known != self._stored and not self._read_problem
        if due and not (self._writer and self._writer.is_alive()):
            self._writer = threading.Thread(
                target=self._write, args=(self._known, self._version), name="health-memory", daemon=True
            )
            self._writer.start()
            self._writer.join(patience)

    def _write(self, known: KnownGpus, version: object) -> None:
        try:
            with locked_directory(self._path.parent):
                if version_of(self._path) == version:  # Else the other writer's file is read first.
                    numbering.write(self._path.parent, known)
            self._write_problem = None
        except GpunodeError as error:
            self._write_problem = f"{error} A GPU that goes missing may not be noticed after a restart."
