"""Which devices pods hold. Where the sources leave a doubt, a device counts as held."""

from __future__ import annotations

import time
from collections.abc import Iterable

from ..kubelet.pod_resources import PodResourcesError, list_holdings
from ..module_utils.kubelet.allocations import CHECKPOINT, checkpoint_entries, pod_cgroups
from ..module_utils.plugin_config.model import Config
from ..module_utils.sharing.changeover import Claim

# The kubelet enters a device in its books just after Allocate has answered.
_BOOKING_SECONDS = 1
_TIMEOUT_SECONDS = 1


class Holders:
    def __init__(self, config: Config) -> None:
        self._socket = config.pod_resources_socket
        self._checkpoint = config.socket_folder / CHECKPOINT
        self._listed: set[Claim] = set()
        self._booked: set[Claim] = set()
        self._listed_at = 0.0
        self._granted: dict[Claim, float] = {}
        self.problem: str | None = None

    def ask_kubelet(self) -> None:
        """The slow part, which needs no lock."""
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
        """Note an Allocate. This and `held` share the caller's lock."""
        self._granted.update({(resource, id): time.monotonic() for id in ids})

    def held(self) -> set[Claim]:
        covered = self._listed_at - _BOOKING_SECONDS
        self._granted = {claim: at for claim, at in self._granted.items() if at > covered}
        return {*self._listed, *self._booked, *self._granted}
