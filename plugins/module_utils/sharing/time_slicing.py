"""Which time-slicing entry governs each device."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from ..base.errors import GpunodeError
from ..gpu.inventory import Device
from ..gpu.selectors import selectors_of
from ..plugin_config.model import Slicing


@dataclass
class Assignment:
    entries: dict[str, int] = field(default_factory=dict)  # By UUID, the position of the device's entry.
    unmatched: list[str] = field(default_factory=list)


def entry_key(position: int) -> str:
    return f"sharing.timeSlicing.resources[{position}]"


def assign(
    named: Sequence[tuple[str, Device]], entries: Sequence[Slicing], unreadable: Collection[int]
) -> Assignment:
    """Lists choose before counts, so that a count takes what is left wherever it stands in the file."""
    result = Assignment()
    for position, entry in sorted(enumerate(entries), key=lambda pair: _turn(pair[1])):
        pool = [device for name, device in named if name == entry.name]
        if isinstance(entry.devices, tuple):
            chosen = [device for device in pool if not selectors_of(device).isdisjoint(entry.devices)]
            result.unmatched += _not_in_pool(position, entry.name, entry.devices, pool)
        else:
            chosen = pool
        if isinstance(entry.devices, int):
            chosen = [device for device in pool if device.uuid not in result.entries][: entry.devices]
            if pool and len(chosen) < entry.devices:
                result.unmatched.append(
                    f"{entry_key(position)} asks for {entry.devices} devices of {entry.name}, but this node "
                    f"has {len(chosen)} to give. Lower the count."
                )
        for device in chosen:
            other = result.entries.setdefault(device.uuid, position)
            # What an unreadable GPU is can only be guessed, and a guess must not stop the others.
            if other != position and device.gpu.index not in unreadable:
                first, second = sorted((other, position))
                raise GpunodeError(
                    f"{entry_key(first)} and {entry_key(second)} both claim device {device.index} "
                    f"({device.uuid}). Give each entry `devices` of its own: without any, it takes all."
                )
    return result


def _turn(entry: Slicing) -> int:
    return 0 if isinstance(entry.devices, tuple) else 2 if entry.devices is None else 1


def _not_in_pool(position: int, name: str, selectors: Sequence[str], pool: Sequence[Device]) -> list[str]:
    found = {selector for device in pool for selector in selectors_of(device)}
    return [
        f"{entry_key(position)}.devices names {selector}, which is not among this node's {name} devices. "
        "Compare it with `gpunode status` and with the excluded GPUs."
        for selector in selectors
        # A fleet's file has entries for other models. Only a UUID says that this very card was meant.
        if selector not in found and (pool or selector.startswith(("GPU-", "MIG-")))
    ]
