"""What the labels need to know besides NVML's answers."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ..gpu import pci

_NVIDIA = "0x10de"


@dataclass(frozen=True)
class Machine:
    product: str = ""
    # Of NVIDIA's PCI devices. A class is as sysfs writes it, under the device's address.
    pci_classes: Mapping[str, str] = field(default_factory=dict)
    pci_spaces: tuple[bytes, ...] = ()


def read_machine(type_file: Path, devices: Path = pci.DEVICES) -> Machine:
    """Whatever cannot be read is empty. Many Arm machines have no DMI, for one."""
    ours = [device for device in sorted(devices.glob("*")) if _text(device / "vendor") == _NVIDIA]
    return Machine(
        product=_text(type_file),
        pci_classes={device.name: _text(device / "class") for device in ours},
        pci_spaces=tuple(_start_of(device / "config") for device in ours),
    )


def _text(path: Path) -> str:
    return _start_of(path).decode(errors="replace").strip()


def _start_of(path: Path) -> bytes:
    try:
        # Unbuffered, because each byte of a configuration space is a request to the device.
        with path.open("rb", buffering=0) as stream:
            return stream.read(256)
    except OSError:
        return b""
