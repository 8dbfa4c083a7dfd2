"""The plugin's side of a MIG change. NVML cannot close one GPU alone, so the others keep their last state."""

from __future__ import annotations

import logging
import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ..module_utils.base import status_files
from ..module_utils.base.errors import GpunodeError
from ..module_utils.gpu.faults import Fault, FaultKind
from ..module_utils.mig import pause
from .reports import Observation

log = logging.getLogger(__name__)


class MigPause:
    def __init__(self, state_dir: Path) -> None:
        self._state_dir = state_dir
        self._locks: dict[int, int] = {}
        self._frozen: Observation | None = None
        self.gpus: frozenset[str] = frozenset()
        """Those that a running change has asked for."""
        self.withdrawn: frozenset[str] = frozenset()
        """Those that Allocate refuses by now."""

    @property
    def closes_nvml(self) -> bool:
        return bool(self.gpus) and self.gpus <= self.withdrawn

    def start(self) -> None:
        """A plugin that starts during a change has offered nothing yet, and opens NVML only after it."""
        self.look()
        self.withdrawn = self.gpus

    def look(self) -> bool:
        """Whether the request has changed."""
        before = self.gpus
        try:
            self.gpus = pause.changing(self._state_dir)
        except (GpunodeError, OSError) as error:  # The change then stops the plugin.
            log.error("%s", error)
            self.gpus = frozenset()
        return self.gpus != before

    def answer(self, *, nvml_is_closed: bool) -> None:
        """Let the change go ahead once nothing is in its way."""
        due = [pause.answer(self.gpus)] if self.closes_nvml and nvml_is_closed else []
        for offset in self._locks.keys() - {status_files.PLUGIN_OBEYS, *due}:
            os.close(self._locks.pop(offset))
        for offset in (status_files.PLUGIN_OBEYS, *due):
            # Without a state directory no change finds the plugin, and so stops it instead.
            with suppress(OSError):
                if offset not in self._locks:
                    self._locks[offset] = status_files.hold(self._state_dir, offset)

    def adjust(self, seen: Observation, *, current: bool) -> Observation:
        """What to publish. `current` is false from the closing of NVML until every GPU has answered again."""
        if self._frozen and not current:
            quarantine = {uuid: seen.faults[uuid] for uuid in seen.quarantined}
            faults = {**self._frozen.faults, **quarantine}
            seen = replace(self._frozen, faults=faults, quarantined=seen.quarantined)
        elif not self.gpus:
            self._frozen = None
            return seen
        faults = {**{uuid: Fault(FaultKind.MIG_CHANGE, uuid) for uuid in self.gpus}, **seen.faults}
        self._frozen = replace(seen, faults=faults, changing=self.gpus)
        return self._frozen
