"""Follows which GPUs pods hold by annotation, so that the kubelet is not offered them."""

from __future__ import annotations

import time
from collections.abc import Collection, Sequence

from ..module_utils.base.errors import GpunodeError
from ..module_utils.base.files import version_of
from ..module_utils.gpu.inventory import Inventory, devices_of
from ..module_utils.nri import reservations
from ..module_utils.nri.reservations import Reservation
from ..module_utils.plugin_config.model import Config
from ..module_utils.sharing.offers import Hold
from .state import Allocator

# A kubelet that has just started answers before it has heard from the API server.
_KUBELET_START_SECONDS = 10


class ReservationWatch:
    def __init__(self, config: Config, allocator: Allocator) -> None:
        self._state_dir, self._allocator = config.state_dir, allocator
        self._version: object = None
        self._stored: Sequence[Reservation] = ()
        self._cleared: set[str] = set()  # The IDs that had no other owner when they were taken in.
        self._grace_ends = time.monotonic() + reservations.REBOOT_GRACE_SECONDS
        self._kubelet_since: float | None = None
        self.problem: str | None = None  # While there is one, no GPU is known to be free.

    def look(self) -> tuple[Reservation, ...]:
        """Those of pods that have not ended. Removing the file ends none."""
        if (version := version_of(self._state_dir / reservations.FILE)) != self._version or self.problem:
            try:
                self._stored = reservations.read(self._state_dir) if version else self._stored
                self._version, self.problem = version, None
            except GpunodeError as error:
                self.problem = f"It is not known which GPUs pods hold by annotation. {error}"
        standing = tuple(each for each in self._stored if each.is_live() or self._is_awaited(each))
        self._cleared &= {each.id for each in standing}
        return standing

    def is_settled(self, standing: Sequence[Reservation]) -> bool:
        """Whether `contested` can do without news from the kubelet."""
        return all(each.id in self._cleared for each in standing)

    def contested(
        self, standing: Sequence[Reservation], held: Collection[Hold], inventory: Inventory | None
    ) -> frozenset[str]:
        """The IDs of those whose hardware the kubelet has given out. Call it under the planner's lock."""
        uuids = {hold.uuid for hold in held}
        devices = [
            it for uuid, it in devices_of(inventory.gpus if inventory else ()).items() if uuid in uuids
        ]
        doubtful = (each for each in standing if each.id not in self._cleared)
        found = frozenset(it.id for it in doubtful if it.uuid in uuids or any(map(it.covers, devices)))
        if inventory:
            # A pod from before the reboot is still to be admitted, and its GPU may yet prove to be shared.
            self._cleared |= {each.id for each in standing if not each.predates_boot} - found
        return found

    def _is_awaited(self, reservation: Reservation) -> bool:
        """Whether its pod ran before the reboot, and may start again."""
        now = time.monotonic()
        if not reservation.predates_boot or now > self._grace_ends:
            return False
        # The kubelet would reject its own pod for good, if that pod's GPU were withheld.
        if not {reservation.uuid, reservation.gpu}.isdisjoint(self._allocator.booked()):
            return False
        if (pods := self._allocator.pods()) is None:
            return True
        self._kubelet_since = self._kubelet_since or now
        starting = now - self._kubelet_since < _KUBELET_START_SECONDS
        return starting or (reservation.namespace, reservation.pod) in pods
