"""Works out all of a node's labels, as a pure function of its inventory, config and machine."""

from __future__ import annotations

from collections.abc import Sequence

from ..base.errors import GpunodeError
from ..gpu.inventory import Gpu, Inventory
from ..plugin_config.model import Config
from ..sharing.resources import usable_gpus
from . import devices
from .machine import Machine, vgpu_labels
from .names import PREFIX, fit

_MODES = {"0x030000": "graphics", "0x030200": "compute"}


def labels(
    inventory: Inventory | None, config: Config, machine: Machine, timestamp: int | None = None
) -> dict[str, str]:
    """Valid Kubernetes labels, sorted by key. The inventory is None where NVML does not start."""
    found: dict[str, object] = {**vgpu_labels(machine.pci_spaces)}
    if timestamp is not None:
        found["gfd.timestamp"] = timestamp
    if inventory and (gpus := usable_gpus(inventory, config)):
        found.update(_versions(inventory))
        found.update(_node(gpus, config, machine))
        found.update(devices.describe(inventory, config, gpus))
    return {PREFIX + name: fit(str(value)) for name, value in sorted(found.items())}


def warnings(inventory: Inventory, config: Config) -> list[str]:
    """Where the labels say less than the whole truth."""
    gpus = usable_gpus(inventory, config)
    found = [f"{gpu} The labels leave it out." for gpu in inventory.unreadable]
    if problem := devices.layout_problem(gpus, config):
        found.append(f"{problem} Until then the product label ends in -MIG-INVALID.")
    models = sorted({gpu.name for gpu in gpus})
    if len(models) > 1:
        found.append(
            f"The labels {PREFIX}gpu.* describe only one of this node's models: {', '.join(models)}."
        )
    return found


def _versions(inventory: Inventory) -> dict[str, str]:
    parts = inventory.driver_version.split(".")
    if len(parts) not in (2, 3):
        raise GpunodeError(
            f"NVML gives the driver's version as {inventory.driver_version!r}, which is not X.Y or X.Y.Z. "
            "Install a released NVIDIA driver."
        )
    major, minor, revision = (*parts, "")[:3]
    found = {
        "cuda.driver-version.full": inventory.driver_version,
        "cuda.driver-version.major": major,
        "cuda.driver-version.minor": minor,
        "cuda.driver-version.revision": revision,
        "cuda.driver.major": major,
        "cuda.driver.minor": minor,
        "cuda.driver.rev": revision,
    }
    if inventory.cuda_version:
        major, _, minor = inventory.cuda_version.partition(".")
        found["cuda.runtime-version.full"] = inventory.cuda_version
        for stem in ("cuda.runtime-version", "cuda.runtime"):
            found.update({f"{stem}.major": major, f"{stem}.minor": minor})
    return found


def _node(gpus: Sequence[Gpu], config: Config, machine: Machine) -> dict[str, str]:
    modes = {_MODES.get(machine.pci_classes.get(gpu.pci_address, ""), "unknown") for gpu in gpus}
    cliques = {gpu.clique for gpu in gpus if gpu.clique}
    found = {
        "gpu.machine": fit(machine.product) or "unknown",
        "gpu.mode": modes.pop() if len(modes) == 1 else "unknown",
        "mig.capable": str(any(gpu.mig_mode for gpu in gpus)).lower(),
        # A config that asks for MPS is refused.
        "mps.capable": "false",
    }
    if len(cliques) == 1:
        found["gpu.clique"] = cliques.pop()
    if config.mig_strategy != "none":
        found["mig.strategy"] = config.mig_strategy
    return found
