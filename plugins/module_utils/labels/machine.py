"""Reads what the labels need besides NVML: the machine's type, and its GPUs' PCI classes and spaces."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..gpu import pci

_NVIDIA = "0x10de"
_SPACE = 256  # Without CAP_SYS_ADMIN, sysfs gives only the first 64 bytes.
_STATUS, _HAS_CAPABILITIES, _FIRST_CAPABILITY = 0x06, 0x10, 0x34
_VENDOR_SPECIFIC = 0x09
_FIRST_RECORD, _HOST_DRIVER_RECORD, _TEXT = 5, 0, 10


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
            return stream.read(_SPACE)
    except OSError:
        return b""


def vgpu_labels(spaces: Sequence[bytes]) -> dict[str, str]:
    """What a hypervisor tells a vGPU guest. Nothing where a space was cut short, as it might be a vGPU's."""
    if any(len(space) < _SPACE for space in spaces):
        return {}
    found = [entry for space in spaces for entry in _vendor_capabilities(space) if entry[3:5] == b"VF"]
    return {"vgpu.present": str(bool(found)).lower(), **(_host_driver(found[0]) if found else {})}


def _vendor_capabilities(space: bytes) -> Iterator[bytes]:
    at = space[_FIRST_CAPABILITY] if space[_STATUS] & _HAS_CAPABILITIES else 0
    seen = set()
    # A GPU that has fallen off the bus reads as all ones, which is a chain without end.
    while 0 < at < _SPACE - 2 and at not in seen:
        seen.add(at)
        kind, following, length = space[at : at + 3]
        if kind == _VENDOR_SPECIFIC:
            yield space[at : at + length]
        at = following


def _host_driver(capability: bytes) -> dict[str, str]:
    records = capability[_FIRST_RECORD:]
    while len(records) >= 2 + 2 * _TEXT:
        kind, length, body = records[0], records[1], records[2:].decode("latin-1")
        if kind == _HOST_DRIVER_RECORD:
            return {
                "vgpu.host-driver-version": body[:_TEXT].strip("\0"),
                "vgpu.host-driver-branch": body[_TEXT : 2 * _TEXT].strip("\0"),
            }
        if not length:
            break
        records = records[length:]
    return {}
