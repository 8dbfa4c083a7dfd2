"""Finds what stops CRI-O or makes it drop a handler, and that `crio config` does not report."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping

from ....module_utils.runtime.config_files import program_fault
from ....module_utils.runtime.live import handlers_in_use
from .drop_in import HANDLER
from .effective import Config

_TYPES = ("oci", "pod", "vm")


def faults(config: Config, on_path: Mapping[str, str | None]) -> Iterator[str]:
    """`on_path` has None for each program that was looked for on the node's PATH and not found."""
    if config.default_runtime not in config.handlers:
        yield (
            f"CRI-O cannot start, because {config.origins['default_runtime']} names the default runtime "
            f"{config.default_runtime!r}, which has no table under crio.runtime.runtimes. "
            "Add it, or correct the name."
        )
    programs = config.as_live().handlers
    for name in handlers_in_use(config.default_runtime, config.handlers):
        handler, start = config.handlers[name], f"The handler {name} in {config.origin_of(name)}"
        if (handler.get("runtime_type") or "oci") not in _TYPES:
            yield f'{start} has a runtime_type that CRI-O does not know. Set runtime_type = "oci".'
        pathless = not (programs[name]["runtime_path"] or handler.get("inherit_default_runtime"))
        if name == HANDLER and pathless and not on_path.get(name, name):
            yield f"{start} has no runtime_path, so CRI-O cannot use it. Set that to the runtime's program."


def missing_files(config: Config, missing: Collection[str]) -> Iterator[str]:
    """`missing` has the paths in the config that do not exist on the node."""
    programs = config.as_live().handlers
    for name in handlers_in_use(config.default_runtime, config.handlers):
        for program in (programs[name]["runtime_path"], config.handlers[name].get("monitor_path", "")):
            if program in missing:
                yield f"{program_fault(name, program)} It is in {config.origin_of(name)}."
