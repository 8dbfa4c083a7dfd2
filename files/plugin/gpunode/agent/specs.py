"""Reads the CDI specs, and finds the devices that they do not give rightly. The plugin writes none."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from ..module_utils.base.errors import GpunodeError
from ..module_utils.base.files import version_of
from ..module_utils.cdi import coverage
from ..module_utils.gpu.inventory import Device
from ..module_utils.gpu.numbering import NO_MINOR
from ..module_utils.plugin_config.model import Config

log = logging.getLogger(__name__)

Defined = Mapping[str, frozenset[str]]


class Specs:
    def __init__(self, config: Config) -> None:
        self._directories = config.cdi_spec_dirs
        self._cache: tuple[object, Defined] = (None, {})

    def defined(self) -> Defined:
        """The plugin's names that the runtime resolves now. The same object, until a file changes."""
        versions = [
            (path, version_of(path)) for directory in self._directories for path in _entries(directory)
        ]
        cached_for, defined = self._cache
        if versions != cached_for:
            try:
                defined = coverage.plugin_devices(self._directories)
            except GpunodeError as error:
                log.error("%s", error)
                defined = {}
            self._cache = (versions, defined)
        return defined


def gaps(devices: Iterable[Device], config: Config, defined: Defined) -> dict[str, str]:
    """Why the runtime could not be given a device just now, by UUID."""
    if not config.uses_cdi:
        return {}
    return coverage.gaps({it.uuid: it for it in devices if it.gpu.minor != NO_MINOR}, defined)


def _entries(directory: Path) -> list[Path]:
    with suppress(OSError):
        return sorted(directory.iterdir())
    return []
