"""The GPUs that pods hold by annotation, which the kubelet knows nothing about.

The NRI plugin writes the file. The device plugin reads it, and keeps those GPUs from the kubelet.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ..base import paths, stored
from ..cdi.device_nodes import gpu_node
from ..gpu.inventory import Device
from ..host import processes

# In the device plugin's state directory, which its pod mounts. The NRI plugin may write only this part.
FILE = Path("nri/reservations.json")
# The longest that a GPU waits after a reboot for its pod to start again.
REBOOT_GRACE_SECONDS = 300
_boot_id = functools.cache(processes.boot_id)
_FIX = "Run `systemctl restart gpunode-nri`, which writes it again, or remove it if NRI is off."


@dataclass(frozen=True)
class Reservation:
    """One GPU or MIG device that one pod holds."""

    id: str  # The device plugin confirms a reservation by this.
    namespace: str
    pod: str
    pod_uid: str
    cdi_name: str
    gpu: str  # Its UUID, or its device node where neither a spec nor the kernel gives that.
    mig: str | None = None  # The MIG device's UUID. None is the whole GPU.
    cgroup: str | None = None  # The pod's. Without one, the reservation ends with the sandbox.
    sandbox: str = ""
    boot_id: str | None = None  # None does not outlast a reboot.
    containers: tuple[str, ...] = ()  # Those that have been given the device.

    @property
    def owner(self) -> str:
        return f"{self.namespace}/{self.pod}"

    @property
    def uuid(self) -> str:
        return self.mig or self.gpu

    @property
    def predates_boot(self) -> bool:
        return self.boot_id not in (None, _boot_id())

    def is_live(self) -> bool:
        """Whether the pod has yet to end. Its cgroup outlasts its containers, and returns after a reboot.

        The runtime's events would not do: containerd sends none for a pod that is older than its process.
        """
        return Path(self.cgroup).exists() if self.cgroup else not self.predates_boot

    def overlaps(self, other: Reservation) -> bool:
        return self.mig == other.mig if self.mig and other.mig else self.gpu == other.gpu

    def covers(self, device: Device) -> bool:
        """Whether the two share hardware. Two MIG devices of one GPU do not."""
        if self.mig and device.mig:
            return self.mig == device.mig.uuid
        return self.gpu in (device.gpu.uuid, gpu_node(device.gpu.minor))


def read(state_dir: Path = paths.PLUGIN_STATE) -> list[Reservation]:
    """Every stored reservation, also of pods that have ended since."""
    return stored.read(state_dir / FILE, _build, _FIX) or []


def live(state_dir: Path = paths.PLUGIN_STATE) -> list[Reservation]:
    """The reservations of the pods that are on the node now."""
    return [each for each in read(state_dir) if each.is_live()]


def render(reservations: Iterable[Reservation]) -> str:
    return stored.render({"reservations": [asdict(each) for each in reservations]})


def _build(fields: dict[str, Any]) -> list[Reservation]:
    return [_reservation(**entry) for entry in fields["reservations"]]


def _reservation(containers: list[str], **texts: Any) -> Reservation:
    if not all(isinstance(text, (str, type(None))) for text in (*texts.values(), *containers)):
        raise ValueError("a reservation has a value of the wrong type")
    return Reservation(**texts, containers=tuple(containers))
