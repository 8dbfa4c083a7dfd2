"""gpus.json, in which a node remembers its GPUs."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from ..base import stored
from ..base.errors import GpunodeError
from ..base.files import read_text, write_atomically
from ..base.locks import locked_directory
from . import pci
from .inventory import Gpu, Inventory, MigDevice, UnreadableGpu
from .numbering import NO_MINOR, Chassis, KnownGpus, number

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
