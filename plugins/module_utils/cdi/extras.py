"""The devices that the plugin's config adds to every GPU container: storage, RDMA and IMEX."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..gpu.imex import imex_node
from ..plugin_config.model import Config
from .device_nodes import Node, existing_nodes


@dataclass(frozen=True)
class Extra:
    """One device of a class. Other drivers make its nodes, so it may have none."""

    cls: str
    name: str
    patterns: tuple[str, ...]
    nodes: tuple[Node, ...]
    mounts: Mapping[str, Path]


def enabled_extras(config: Config, root: Path) -> list[Extra]:
    def find(cls: str, name: str, patterns: tuple[str, ...], files: Sequence[str] = ()) -> Extra:
        nodes = tuple(node for pattern in patterns for node in existing_nodes(pattern, root))
        mounts = {f"/{file}": root / file for file in files if (root / file).exists()}
        return Extra(cls, name, patterns, nodes, mounts)

    extras = [
        find("imex-channel", str(channel), (imex_node(channel),))
        for channel in dict.fromkeys(config.imex_channels)
    ]
    if config.gdrcopy:
        extras.append(find("gdrcopy", "all", ("/dev/gdrdrv",)))
    if config.gds:
        # cuFile learns from udev's database which disk is behind a file.
        extras.append(find("gds", "all", ("/dev/nvidia-fs*",), ("run/udev", "etc/cufile.json")))
    if config.mofed:
        extras.append(find("mofed", "all", ("/dev/infiniband/uverbs*", "/dev/infiniband/rdma_cm")))
    return extras
