"""Checks that the node has the GPUs that it remembers, that NVML reads them, and that their fabric is up."""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from contextlib import suppress

from ...base.errors import GpunodeError
from ...base.process import search_path
from ...driver import fabric
from ...gpu.inventory import Inventory
from ...gpu.selectors import is_named
from ...host import systemd
from ...maintenance.clients import FABRIC_MANAGER
from ...plugin_config.load import installed_config
from ..chain import Findings, at
from ..facts import Facts


def findings(facts: Facts, inventory: Inventory | None) -> Findings:
    """`inventory` is None where NVML does not start. A GPU that the admin has excluded is not missed."""
    excluded = _excluded()
    on_bus = {gpu.address for gpu in facts.bus.gpus}
    unseen = inventory.unseen.difference(excluded) if inventory else frozenset()
    # NVML cannot say where a GPU is that it has never read, but the bus leaves only excluded addresses.
    all_excluded = bool(inventory and inventory.unseen and not unseen)
    found = {
        str(gpu): "pci" if gpu.known and gpu.known.pci_address not in on_bus else "nvml"
        for gpu in (inventory.unreadable if inventory else facts.missing_gpus)
        if not is_named(gpu, excluded) and (gpu.known or not all_excluded)
    }
    if inventory is None:
        return found
    if len(unseen) > sum(not gpu.known for gpu in inventory.unreadable):
        problem = (
            f"The PCI bus has {len(on_bus)} GPUs, and NVML does not report those at "
            f"{', '.join(sorted(unseen))}. Look for NVRM lines in `journalctl -k`."
        )
        found[problem] = "nvml"
    return {**found, **at("nvml", filter(None, [inventory.numbering_error]))}


def fabric_problems(gpus_answer: bool) -> Iterator[str]:
    if not systemd.status(FABRIC_MANAGER).active:
        yield (
            "The fabric manager is not running, so CUDA fails on this NVSwitch system. "
            f"See `systemctl status {FABRIC_MANAGER}`."
        )
    elif gpus_answer and shutil.which("nvidia-smi", path=search_path()):
        try:
            fabric.wait(0)
        except GpunodeError as error:
            yield str(error)


def _excluded() -> tuple[str, ...]:
    with suppress(GpunodeError):  # The plugin's link reports a config that is refused.
        return installed_config().excluded
    return ()
