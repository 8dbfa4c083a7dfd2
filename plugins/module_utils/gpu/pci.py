"""NVIDIA devices on the PCI bus, as sysfs shows them with or without a driver."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ..base.files import read_text

DEVICES = Path("/sys/bus/pci/devices")

FIRST_BLACKWELL_ID = 0x2900

_NVIDIA, _MELLANOX = 0x10DE, 0x15B3
_GPU_CLASSES = (0x030000, 0x030200)
# NVIDIA's old chipsets have bridges of the NVSwitch's class, so the device ID counts too.
_NVSWITCH_CLASS = 0x068000
_FIRST_NVSWITCH_ID = 0x1AC2


@dataclass(frozen=True)
class PciGpu:
    address: str
    device_id: int
    driver: str | None


@dataclass(frozen=True)
class Bus:
    gpus: tuple[PciGpu, ...] = ()
    """The GPUs that are the node's to use."""
    passed_through: tuple[PciGpu, ...] = ()
    """The GPUs that are set aside for virtual machines."""
    nvswitches: int = 0
    switch_ports: int = 0
    """The InfiniBand functions that manage the NVSwitches of a B200 or B300 board. Those are off the bus."""

    @property
    def switched(self) -> bool:
        """Whether CUDA needs the fabric manager."""
        return bool(self.nvswitches or self.switch_ports)


def scan(devices: Path = DEVICES) -> Bus:
    gpus: list[PciGpu] = []
    passed_through: list[PciGpu] = []
    nvswitches = 0
    for device in sorted(devices.glob("*")):
        if _number(device / "vendor") != _NVIDIA:
            continue
        kind, device_id = _number(device / "class"), _number(device / "device")
        link = device / "driver"
        driver = link.readlink().name if link.is_symlink() else None
        for_guests = driver is not None and ("vfio" in driver or driver == "pci-stub")
        if kind in _GPU_CLASSES:
            (passed_through if for_guests else gpus).append(PciGpu(device.name, device_id, driver))
        elif kind == _NVSWITCH_CLASS and device_id >= _FIRST_NVSWITCH_ID and not for_guests:
            nvswitches += 1
    # Reading a VPD takes the card a while, so other nodes are spared it.
    ports = _switch_ports(devices) if any(gpu.device_id >= FIRST_BLACKWELL_ID for gpu in gpus) else 0
    return Bus(tuple(gpus), tuple(passed_through), nvswitches, ports)


def _switch_ports(devices: Path) -> int:
    ports = 0
    for device in devices.glob("*"):
        # Only root may read it, and not every function has one.
        with suppress(OSError):
            ports += _number(device / "vendor") == _MELLANOX and b"SW_MNG" in (device / "vpd").read_bytes()
    return ports


def _number(path: Path) -> int:
    return int(read_text(path) or "0", 16)
