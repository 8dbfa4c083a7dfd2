"""Gives each GPU the index that it had before, and finds the missing ones, by the node's gpus.json."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from ..base import stored
from ..base.errors import GpunodeError
from ..base.files import read_text, write_atomically
from ..base.locks import locked_directory
from . import pci
from .inventory import Gpu, Inventory, MigDevice, UnreadableGpu

# Gives each GPU the index that it had before, and finds the GPUs that are missing. NVML numbers the GPUs
# that it finds, so one that is absent shifts the indices of all after it. The admin's exclusions, slices
# and MIG layouts must not shift with them. Nothing here reads the node.

# The minor number of a GPU that is only remembered. Its old one may be another card's now.
NO_MINOR = -1


@dataclass(frozen=True)
class KnownGpus:
    """The GPUs that a node has had, each as it was last read and under the index that it keeps."""

    gpus: tuple[Gpu, ...] = ()
    forgotten: frozenset[str] = frozenset()  # UUIDs that are not missed. Their indices stay reserved.
    machine: str | None = None  # The firmware's UUID of the machine.


@dataclass(frozen=True)
class Chassis:
    """What the kernel and the firmware show, with or without a driver."""

    on_bus: Collection[str] = field(default_factory=frozenset)  # The PCI addresses of the GPUs.
    machine: str | None = None


def number(
    found: Inventory, known: KnownGpus, host: Chassis, silent: Collection[str] = ()
) -> tuple[Inventory, KnownGpus]:
    """NVML's inventory under the lasting indices, with the missing GPUs, and what to remember from now on.

    `silent` has the UUIDs of those in `found` that were read earlier, and do not answer now.
    """
    answering = [gpu for gpu in found.gpus if gpu.uuid not in silent]
    if _is_other_hardware(found, known, host):
        known = KnownGpus()
    addresses = {gpu.pci_address for gpu in answering}
    remembered = {gpu.uuid for gpu in known.gpus}
    quiet = [gpu for gpu in found.gpus if gpu.uuid in silent]
    quiet = [gpu for gpu in quiet if gpu.uuid in remembered or gpu.pci_address not in addresses]
    indices, unclaimed = _recognise(answering, quiet, known.gpus)
    taken = {gpu.index for gpu in known.gpus}
    for gpu in answering:
        if gpu.uuid not in indices:
            # An index is not vacant while its card is on the bus: that may only be slow to answer.
            vacant = [i for i, old in unclaimed.items() if old.pci_address not in {*host.on_bus} - addresses]
            index = gpu.index if gpu.index in vacant else min(vacant, default=_unused(gpu.index, taken))
            unclaimed.pop(index, None)
            indices[gpu.uuid] = index
            taken.add(index)
    latest = {gpu.index: gpu for gpu in known.gpus}
    latest.update({indices[gpu.uuid]: _lasting(gpu, indices[gpu.uuid]) for gpu in answering})
    forgotten = known.forgotten.intersection(gpu.uuid for gpu in latest.values()).difference(
        gpu.uuid for gpu in answering
    )
    for gpu in quiet:
        if gpu.uuid not in remembered:
            indices[gpu.uuid] = _unused(gpu.index, taken)
            taken.add(indices[gpu.uuid])
    gpus = [
        replace(gpu, index=indices[gpu.uuid])
        for gpu in (*answering, *quiet)
        if gpu.uuid in indices and gpu.uuid not in forgotten
    ]
    unreadable = _unreadable(found.unreadable, list(unclaimed.values()), host, taken)
    inventory = replace(
        found,
        gpus=tuple(sorted(gpus, key=lambda gpu: gpu.index)),
        unreadable=tuple(gpu for gpu in unreadable if not (gpu.known and gpu.known.uuid in forgotten)),
        forgotten=tuple(gpu for gpu in latest.values() if gpu.uuid in forgotten),
        unseen=frozenset(host.on_bus).difference(gpu.pci_address for gpu in latest.values()),
        renumbered=frozenset(gpu.uuid for gpu in found.gpus if indices.get(gpu.uuid) != gpu.index),
    )
    machine = (host.machine if answering else None) or known.machine
    return inventory, KnownGpus(tuple(latest[index] for index in sorted(latest)), forgotten, machine)


def _is_other_hardware(found: Inventory, known: KnownGpus, host: Chassis) -> bool:
    """Whether the disk has been cloned or moved. A cloud machine on a new host has only new cards."""
    if not found.gpus or {gpu.uuid for gpu in found.gpus} & {gpu.uuid for gpu in known.gpus}:
        return False
    if host.machine and known.machine and host.machine != known.machine:
        return True
    return not (found.unreadable or {gpu.name for gpu in found.gpus} & {gpu.name for gpu in known.gpus})


def _recognise(
    answering: Sequence[Gpu], quiet: Sequence[Gpu], known: Sequence[Gpu]
) -> tuple[dict[str, int], dict[int, Gpu]]:
    """The index of each UUID that has one, and the remembered GPUs that are left.

    A card keeps its index wherever it is plugged in. A new card takes that of the one whose slot it has.
    """
    indices: dict[str, int] = {}
    unclaimed = {gpu.index: gpu for gpu in known}
    for gpus, key in ((answering, "uuid"), (answering, "pci_address"), (quiet, "uuid")):
        for gpu in gpus:
            same = [old for old in unclaimed.values() if getattr(old, key) == getattr(gpu, key)]
            if same and gpu.uuid not in indices:
                indices[gpu.uuid] = unclaimed.pop(same[0].index).index
    return indices, unclaimed


def _unreadable(
    counted: Sequence[UnreadableGpu], unclaimed: Sequence[Gpu], host: Chassis, taken: set[int]
) -> list[UnreadableGpu]:
    """NVML cannot say which card it fails on. Those that are still on the bus are the likeliest."""
    suspects = sorted(unclaimed, key=lambda gpu: (gpu.pci_address not in host.on_bus, gpu.index))
    found = [UnreadableGpu(old.index, gpu.reason, old) for old, gpu in zip(suspects, counted)]
    for old in suspects[len(counted) :]:
        reason = "NVML does not list it" if old.pci_address in host.on_bus else "it is not on the PCI bus"
        found.append(UnreadableGpu(old.index, reason, old, counted=False))
    for gpu in counted[len(suspects) :]:
        found.append(replace(gpu, index=_unused(gpu.index, taken)))
        taken.add(found[-1].index)
    return sorted(found, key=lambda gpu: gpu.index)


def _unused(wanted: int, taken: Collection[int]) -> int:
    return next(index for index in itertools.chain([wanted], itertools.count()) if index not in taken)


def _lasting(gpu: Gpu, index: int) -> Gpu:
    """Without what holds only until the next boot."""
    migs = tuple(replace(mig, cap_minors=None) for mig in gpu.mig_devices)
    return replace(gpu, index=index, minor=NO_MINOR, clique=None, mig_devices=migs)


FILE = "gpus.json"

_MACHINE_UUID = Path("/sys/class/dmi/id/product_uuid")
_FIX = "Restore it, or run `gpunode forget --all` to number the GPUs as nvidia-smi does."
_NONE = type(None)
_TYPES: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(("uuid", "name", "pci_address", "profile"), (str,)),
    **dict.fromkeys(("numa_node", "memory"), (int, _NONE)),
    "mig_mode": (str, _NONE),
}


def read(state_dir: Path) -> KnownGpus | None:
    """None where nothing is remembered yet. Raises GpunodeError for a file that is damaged or newer."""
    return stored.read(state_dir / FILE, lambda fields: _known(**fields), _FIX)


def write(state_dir: Path, known: KnownGpus) -> None:
    """The caller holds the lock on the directory."""
    gpus = [{**asdict(gpu), "forgotten": gpu.uuid in known.forgotten} for gpu in known.gpus]
    for gpu in gpus:
        del gpu["minor"], gpu["clique"]
        for mig in gpu["mig_devices"]:
            del mig["cap_minors"]
    write_atomically(state_dir / FILE, stored.render({"machine": known.machine, "gpus": gpus}))


def read_host() -> Chassis:
    machine = None
    with suppress(GpunodeError):  # Only root may read it.
        machine = (read_text(_MACHINE_UUID) or "").strip() or None
    return Chassis(frozenset(gpu.address for gpu in pci.scan().gpus), machine)


def numbered(found: Inventory, state_dir: Path) -> Inventory:
    """NVML's inventory under the indices that the node remembers. Nothing is written."""
    try:
        known = read(state_dir)
    except GpunodeError as error:
        return replace(found, numbering_error=str(error))
    return number(found, known or KnownGpus(), read_host())[0]


def remember(found: Inventory, state_dir: Path) -> None:
    with locked_directory(state_dir):
        known = read(state_dir) or KnownGpus()
        if (latest := number(found, known, read_host())[1]) != known:
            write(state_dir, latest)


def off_the_bus(state_dir: Path) -> tuple[UnreadableGpu, ...]:
    """The missing GPUs that can be told without NVML, which does not start once the last GPU is gone."""
    on_bus = read_host().on_bus
    missing = numbered(Inventory("", None, ()), state_dir).unreadable
    return tuple(gpu for gpu in missing if gpu.known and gpu.known.pci_address not in on_bus)


def _known(machine: str | None, gpus: list[dict[str, Any]]) -> KnownGpus:
    forgotten = frozenset(entry["uuid"] for entry in gpus if entry.pop("forgotten") is True)
    found = tuple(_gpu(**entry) for entry in gpus)
    if not len(found) == len({gpu.index for gpu in found}) == len({gpu.uuid for gpu in found}):
        raise ValueError("it has an index or a UUID twice")
    return KnownGpus(found, forgotten, machine)


def _gpu(compute_capability: list[int] | None, mig_devices: list[dict[str, Any]], **rest: Any) -> Gpu:
    for name, value in (item for fields in (rest, *mig_devices) for item in fields.items()):
        if type(value) not in _TYPES.get(name, (int,)):
            raise TypeError(f"{name} is {value!r}")
    major, minor = compute_capability or (0, 0)
    return Gpu(
        minor=NO_MINOR,
        compute_capability=(major, minor) if compute_capability else None,
        mig_devices=tuple(MigDevice(**mig) for mig in mig_devices),
        **rest,
    )
