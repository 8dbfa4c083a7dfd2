"""The node's side of labelling: reading the labels, and the file that Node Feature Discovery reads."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from ..base.files import HEADER, read_text
from ..base.paths import PLUGIN_CONFIG
from ..gpu.nvml import read_inventory
from ..host.changes import Changes
from ..plugin_config.load import from_text, installed_config
from ..sharing.resources import usable_gpus
from . import discovery
from .machine import read_machine
from .names import PRESENT, as_lines

FILE_NAME = "gpunode"


def read_labels(config_text: str | None) -> tuple[dict[str, str], list[str]]:
    """The labels, and warnings. There is no timestamp, which would make every run a change."""
    config = from_text(config_text, str(PLUGIN_CONFIG)) if config_text else installed_config()
    inventory = read_inventory(config.library_roots)
    labels = discovery.labels(inventory, config, read_machine(config.machine_type_file))
    # A GPU that does not answer is still there, and what would mend it may select on this label.
    if usable_gpus(inventory, config) or inventory.unreadable:
        labels[PRESENT] = "true"
    return labels, discovery.warnings(inventory, config)


def publish(changes: Changes, labels: Mapping[str, str], folder: Path | None) -> list[str]:
    """Leave our file in this folder only, or nowhere. Returns the keys that NFD is no longer given."""
    earlier = [Path(path) for path in changes.record.files]
    lines = [line for path in earlier for line in (read_text(path) or "").splitlines()]
    given = {line.partition("=")[0] for line in lines if not line.startswith("#")}
    file = folder / FILE_NAME if folder and labels else None
    if file:
        changes.write(file, HEADER + as_lines(labels))
    for path in earlier:
        if path != file:
            changes.remove(path)
    return sorted(given.difference(labels if file else ()))
