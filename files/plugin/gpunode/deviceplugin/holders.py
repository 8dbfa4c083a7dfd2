"""Tells the planner which devices pods hold through the device plugin API."""

from __future__ import annotations

import re
import time
from collections.abc import Iterable

from ..kubelet.pod_resources import PodResourcesError, list_holdings, list_pods
from ..kubelet.sockets import listens
from ..module_utils.kubelet.allocations import CHECKPOINT, checkpoint_entries, pod_cgroups
from ..module_utils.kubelet.device_list import Claim, by_id, holds_of, require_servable, uuid_of
from ..module_utils.nri.reservations import REBOOT_GRACE_SECONDS
from ..module_utils.plugin_config.model import Config
from ..module_utils.sharing.offers import Hold, Offers

# The kubelet enters a device in its books just after Allocate has answered.
_BOOKING_SECONDS = 1
_TIMEOUT_SECONDS = 1
# Static pods start before the kubelet has heard from the API server. Their UIDs have no dashes.
_API_POD = re.compile(r"pod[0-9a-f]{8}-")
_ADMISSION_SECONDS = 5  # The kubelet gets all of the API server's pods at once.


class DeviceManager:
    """The kubelet's device manager as an `Allocator`. In case of doubt, a device counts as held."""

    def __init__(self, config: Config) -> None:
        self._socket = config.pod_resources_socket
        self._checkpoint = config.socket_directory / CHECKPOINT
        self._listed: set[Claim] = set()
        self._booked: set[Claim] = set()
        self._listed_at = 0.0
        self._granted: dict[Claim, float] = {}
        self.problem: str | None = None
        entries = set(checkpoint_entries(self._checkpoint))
        booting = entries and config.kubelet_socket and not listens(config.kubelet_socket)
        self._awaited = entries if booting else set()
        self._awaited_until = time.monotonic() + REBOOT_GRACE_SECONDS

    def require_servable(self, offers: Offers, config: Config) -> None:
        require_servable(offers, config)

    def refresh(self) -> None:
        started = time.monotonic()
        try:
            holdings = list_holdings(self._socket, timeout=_TIMEOUT_SECONDS)
        except PodResourcesError as error:
            self.problem = str(error)
        else:
            self.problem, self._listed_at = None, started
            self._listed = {(holding.resource, holding.device_id) for holding in holdings}
        # The API leaves out init containers, and every pod just after a kubelet's start. The checkpoint
        # has those, and also pods that ended long ago.
        entries = list(checkpoint_entries(self._checkpoint))
        cgroups = "" if self.problem or not entries else pod_cgroups()
        self._booked = {claim for pod, claim in entries if self.problem or pod in cgroups}

    def grant(self, resource: str, ids: Iterable[str]) -> None:
        """Note an Allocate. The caller holds the planner's lock."""
        self._granted.update({(resource, id): time.monotonic() for id in ids})

    def held(self) -> frozenset[Hold]:
        covered = self._listed_at - _BOOKING_SECONDS
        self._granted = {claim: at for claim, at in self._granted.items() if at > covered}
        return holds_of({*self._listed, *self._booked, *self._granted})

    def awaited(self, wanted: Offers) -> frozenset[Hold]:
        """The holds of the pods that have not started again since the boot. Some of those pods may be gone.

        The kubelet fails such a pod for good unless all of its IDs are listed as healthy, also those that
        the config no longer offers.
        """
        if self._awaited:
            offered = {(name, id) for name, offers in wanted.items() for id in by_id(offers)}
            now, cgroups = time.monotonic(), pod_cgroups()
            if _API_POD.search(cgroups):
                self._awaited_until = min(self._awaited_until, now + _ADMISSION_SECONDS)
            self._awaited = {
                (pod, claim)
                for pod, claim in self._awaited
                if now < self._awaited_until and pod not in cgroups and claim not in offered
            }
        return holds_of(claim for _, claim in self._awaited)

    def booked(self) -> set[str]:
        return {uuid_of(id) for _, (_, id) in checkpoint_entries(self._checkpoint)}

    def pods(self) -> set[tuple[str, str]] | None:
        try:
            return list_pods(self._socket)
        except PodResourcesError:
            return None
