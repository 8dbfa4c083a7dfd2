"""The devices of the pods that the kubelet is about to admit again after a reboot.

The kubelet fails such a pod for good unless all of its IDs are listed as healthy, also those that the config
no longer offers.
"""

from __future__ import annotations

import re
import time

from ..module_utils.kubelet.allocations import CHECKPOINT, checkpoint_entries, pod_cgroups
from ..module_utils.nri.reservations import REBOOT_GRACE_SECONDS
from ..module_utils.plugin_config.model import Config
from ..module_utils.sharing.changeover import Claim
from ..module_utils.sharing.devices import Resources
from .sockets import listens

# Static pods start before the kubelet has heard from the API server. Their UIDs have no dashes.
_API_POD = re.compile(r"pod[0-9a-f]{8}-")
_ADMISSION_SECONDS = 5  # The kubelet gets all of the API server's pods at once.


class Readmission:
    def __init__(self, config: Config) -> None:
        entries = set(checkpoint_entries(config.socket_folder / CHECKPOINT))
        booting = entries and config.kubelet_socket and not listens(config.kubelet_socket)
        self._entries = entries if booting else set()
        self._deadline = time.monotonic() + REBOOT_GRACE_SECONDS

    def awaited(self) -> frozenset[Claim]:
        """The claims of the pods that have not started again. Some of those pods may be gone."""
        if self._entries:
            now, cgroups = time.monotonic(), pod_cgroups()
            if _API_POD.search(cgroups):
                self._deadline = min(self._deadline, now + _ADMISSION_SECONDS)
            self._entries = {it for it in self._entries if now < self._deadline and it[0] not in cgroups}
        return frozenset(claim for _, claim in self._entries)

    def narrow(self, wanted: Resources) -> None:
        """Stop awaiting the claims that are on offer anyway."""
        if self._entries:
            offered = {(name, device.id) for name, devices in wanted.items() for device in devices}
            self._entries = {it for it in self._entries if it[1] not in offered}
