"""Which devices a node offers, and under which resource names."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ..base.errors import GpunodeError
from ..gpu.inventory import Device, Gpu, Inventory
from ..gpu.selectors import gpu_selector, require_lasting_indices, selectors_of
from ..plugin_config.model import Config, Slicing
from .offers import Exclusive, Offer, Offers, TimeSliced
from .resource_names import MIG_MODE_FIX, check_mig_layout, named_devices
from .time_slicing import Assignment, assign, entry_key

# A DGX Station's display adapter, which is not meant for compute.
DISPLAY_ONLY = ("DGX Display", "NVIDIA DGX Display")


def plan_offers(inventory: Inventory, config: Config) -> Offers:
    """What the config offers on this hardware. Raises GpunodeError if the two do not fit.

    A missing GPU is among them, so that it can be listed as unhealthy.
    """
    try:
        require_lasting_indices(_typed_selectors(config), inventory.numbering_error)
        check_mig_layout(usable_gpus(inventory, config), config)
        named, assignment = _assign(inventory, config, guess_identity=True)
    except GpunodeError as error:
        raise config.refusal(error) from error
    offers: dict[str, list[Offer]] = {}
    for name, device in named:
        position = assignment.entries.get(device.uuid)
        entry = Slicing(name, 1) if position is None else config.slicing[position]
        offer = Offer(device, TimeSliced(entry.replicas) if entry.replicas > 1 else Exclusive())
        suffix = ".shared" if config.rename_by_default and offer.shared else ""
        offers.setdefault(entry.rename or name + suffix, []).append(offer)
    return {name: tuple(each) for name, each in offers.items()}


def unmatched(inventory: Inventory, config: Config) -> list[str]:
    """A sentence for each device that the config names and the node lacks."""
    present = _selectors(inventory.listed) | {str(gpu.index) for gpu in inventory.unreadable}
    sentences = [
        f"The excluded GPU {selector} is not on this node. Compare it with `gpunode status`."
        for selector in config.excluded
        if selector not in present and selector not in inventory.unseen
    ]
    # Without the guess, a card that may be missing is never taken for present.
    sentences += _assign(inventory, config, guess_identity=False)[1].unmatched
    hint = " It may be a GPU that NVML cannot read." if _never_read(inventory) else ""
    return [sentence + hint for sentence in sentences]


def remarks(inventory: Inventory, config: Config) -> list[str]:
    """What is allowed, but may not be what was meant."""
    gpus = usable_gpus(inventory, config)
    names = {name for name, _ in named_devices(gpus, config)}
    sentences = [
        f"{entry_key(position)} has no effect on this node, which has no {entry.name}."
        for position, entry in enumerate(config.slicing)
        if entry.name not in names
    ]
    for gpu in gpus:
        if gpu.mig_mode == "enabled" and config.mig_strategy == "none":
            sentences.append(f"GPU {gpu.index} is in MIG mode, and is never offered whole. {MIG_MODE_FIX}")
        elif gpu.mig_mode == "enabled" and not gpu.mig_devices:
            sentences.append(f"GPU {gpu.index} has MIG on and no MIG devices, so it offers nothing.")
    return sentences


def usable_gpus(inventory: Inventory, config: Config) -> list[Gpu]:
    """The GPUs that are neither excluded nor display adapters, in index order."""
    return [
        gpu
        for gpu in sorted(inventory.gpus, key=lambda gpu: gpu.index)
        if gpu.name not in DISPLAY_ONLY and _selectors([gpu]).isdisjoint(config.excluded)
    ]


def _assign(
    inventory: Inventory, config: Config, *, guess_identity: bool
) -> tuple[list[tuple[str, Device]], Assignment]:
    """The listed devices under their first names, and the entries that take them."""
    unreadable = _never_read(inventory)
    identities = _missing_identities(inventory, config) if guess_identity else []
    stand_ins = _stand_ins(sorted(unreadable), usable_gpus(inventory, config), identities)
    named = named_devices(
        usable_gpus(replace(inventory, gpus=(*inventory.listed, *stand_ins)), config), config
    )
    assignment = assign(named, config.slicing, unreadable)
    return [(name, device) for name, device in named if device.gpu.index not in unreadable], assignment


def _never_read(inventory: Inventory) -> set[int]:
    return {gpu.index for gpu in inventory.unreadable} - {gpu.index for gpu in inventory.listed}


def _typed_selectors(config: Config) -> list[str]:
    listed = [item for entry in config.slicing if isinstance(entry.devices, tuple) for item in entry.devices]
    return list(dict.fromkeys([*config.excluded, *listed]))


def _stand_ins(indices: Sequence[int], readable: Sequence[Gpu], identities: Sequence[str]) -> list[Gpu]:
    """An unreadable GPU keeps its place in a count, as a twin of its nearest neighbour.

    Otherwise the loss of one GPU would change how the next one is shared.
    """
    stand_ins = []
    for number, index in enumerate(indices if readable else ()):
        _, nearest = min((abs(gpu.index - index), place) for place, gpu in enumerate(readable))
        twin = readable[nearest]
        uuid = identities[number] if number < len(identities) else f"unreadable-{index}"
        migs = tuple(replace(mig, uuid=f"{uuid}/{mig.slot}") for mig in twin.mig_devices)
        stand_ins.append(replace(twin, index=index, uuid=uuid, pci_address=uuid, mig_devices=migs))
    return stand_ins


def _missing_identities(inventory: Inventory, config: Config) -> list[str]:
    """The UUIDs and addresses that no readable GPU has, and so probably belong to the unreadable ones."""
    present = _selectors(inventory.listed)
    return [
        selector
        for selector in _typed_selectors(config)
        if selector not in present and not selector.isdigit() and gpu_selector(selector)
    ]


def _selectors(gpus: Sequence[Gpu]) -> set[str]:
    return {selector for gpu in gpus for selector in selectors_of(Device(gpu))}
