"""Keeps a GPU that is in MIG mode, or is meant to be, from being given out whole."""

from __future__ import annotations

import logging
from collections.abc import Iterable
from pathlib import Path

from ..module_utils.base.errors import GpunodeError
from ..module_utils.base.files import version_of
from ..module_utils.gpu.inventory import Gpu, Inventory
from ..module_utils.sharing.devices import Device
from ..module_utils.sharing.resource_names import MIG_MODE_FIX

log = logging.getLogger(__name__)


class LayoutWatch:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._version: object = None
        self._cut: dict[str, str] = {}  # PCI addresses by UUID.

    def cut(self, inventory: Inventory | None) -> frozenset[str]:
        """The UUIDs of the GPUs that the stored layout has MIG on for, or of their replacements."""
        if (version := version_of(self._path)) != self._version:
            from ..module_utils.mig import store  # Most nodes have no layout, and start sooner without this.

            self._version = version
            try:
                self._cut = {it.uuid: it.pci_address for it in store.load(self._path) if it.spec.enabled}
            except GpunodeError as error:
                log.error("%s", error)
        gpus = (*inventory.listed, *inventory.forgotten) if inventory and self._cut else ()
        known = {gpu.uuid for gpu in gpus}
        replaced = {address for uuid, address in self._cut.items() if uuid not in known}
        return frozenset(gpu.uuid for gpu in gpus if gpu.uuid in self._cut or gpu.pci_address in replaced)


def withheld(devices: Iterable[Device], cut: frozenset[str]) -> dict[str, str]:
    """By UUID. A pod on such a GPU would block its layout, or could not use it."""
    whole = {it.uuid: it.gpu for it in devices if it.mig is None}
    return {uuid: reason for uuid, gpu in whole.items() if (reason := _reason(gpu, cut))}


def _reason(gpu: Gpu, cut: frozenset[str]) -> str | None:
    if gpu.mig_mode == "enabled":
        return f"GPU {gpu.index} is in MIG mode, and is never offered whole. {MIG_MODE_FIX}"
    if gpu.uuid in cut:
        return (
            f"GPU {gpu.index} has a MIG layout, and is not given out whole. "
            "MIG is off: see `journalctl -u gpunode-mig`."
        )
    return None
