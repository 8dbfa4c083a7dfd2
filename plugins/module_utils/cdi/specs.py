"""Builds the content of a node's specs from its GPUs, its driver's files and the classes in its config."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..gpu.inventory import Device
from ..plugin_config.imex import imex_node
from ..plugin_config.model import Config
from .device_nodes import DeviceNode, existing_nodes
from .driver_files import LIBRARY_DIRECTORY
from .names import GPU_KIND, MANAGEMENT_KIND, PLUGIN_KIND, PLUGIN_VENDOR
from .schema import Spec

# The newest version that every runtime with CDI accepts.
CDI_VERSION = "0.5.0"
_MOUNT_OPTIONS = ("ro", "nosuid", "nodev", "rbind", "rprivate")
# Keeps NVIDIA's runtime from adding the GPUs that the image's own variable names.
NO_FURTHER_GPUS = "NVIDIA_VISIBLE_DEVICES=void"

Edits = dict[str, list[Any]]


@dataclass(frozen=True)
class Content:
    """What a generator found that a container needs: with any device, and with each one by its UUID."""

    common: Edits
    own: Mapping[str, Edits]

    def nodes(self) -> set[str]:
        return {node["path"] for edits in (self.common, *self.own.values()) for node in edits["deviceNodes"]}


def builtin_content(
    own_nodes: Mapping[str, Sequence[str]], shared_nodes: Sequence[str], mounts: Mapping[str, Path]
) -> Content:
    """The built-in generator's edits. `own_nodes` has each device's nodes under its UUID."""
    # The sockets of nvidia-persistenced and the fabric manager are left out. CUDA works without
    # them, and no container would start while one of them is gone.
    common: Edits = {
        "env": [f"NVIDIA_CTK_LIBCUDA_DIR={LIBRARY_DIRECTORY}", NO_FURTHER_GPUS],
        "deviceNodes": node_edits(shared_nodes),
        "mounts": _mounts(mounts),
    }
    return Content(common, {uuid: {"deviceNodes": node_edits(nodes)} for uuid, nodes in own_nodes.items()})


def build_specs(devices: Sequence[Device], content: Content) -> list[Spec]:
    """One spec for each kind of GPU."""
    each = {
        **{device.index: content.own[device.uuid] for device in devices},
        **{device.uuid: content.own[device.uuid] for device in devices},
    }
    every = _merged(content.own.values())
    kinds = {PLUGIN_KIND: each, GPU_KIND: {**each, "all": every}, MANAGEMENT_KIND: {"all": every}}
    return [
        {
            "cdiVersion": CDI_VERSION,
            "kind": kind,
            "devices": [{"name": name, "containerEdits": edits} for name, edits in names.items()],
            "containerEdits": content.common,
        }
        for kind, names in kinds.items()
    ]


def build_extra_specs(extras: Sequence[Extra]) -> list[Spec]:
    """One spec for each class that has a device."""
    classes: dict[str, list[dict[str, Any]]] = {}
    for extra in extras:
        device = _device(extra.name, (node.path for node in extra.nodes), extra.mounts)
        classes.setdefault(extra.cls, []).append(device)
    return [
        {"cdiVersion": CDI_VERSION, "kind": f"{PLUGIN_VENDOR}/{cls}", "devices": devices}
        for cls, devices in classes.items()
    ]


def _device(name: str, nodes: Iterable[str], mounts: Mapping[str, Path]) -> dict[str, Any]:
    edits = {"deviceNodes": node_edits(nodes), **({"mounts": _mounts(mounts)} if mounts else {})}
    return {"name": name, "containerEdits": edits}


def _merged(parts: Iterable[Edits]) -> Edits:
    merged: Edits = {}
    for edits in parts:
        for key, items in edits.items():
            known = merged.setdefault(key, [])
            known += [item for item in items if item not in known]
    return merged


def _mounts(mounts: Mapping[str, Path]) -> list[dict[str, Any]]:
    return [
        {"hostPath": str(source), "containerPath": target, "options": list(_MOUNT_OPTIONS)}
        for target, source in mounts.items()
    ]


def node_edits(paths: Iterable[str]) -> list[dict[str, str]]:
    # Without numbers, the runtime reads them from the host's node, so they cannot go stale here.
    return [{"path": path} for path in paths]


@dataclass(frozen=True)
class Extra:
    """A device that the config adds to every GPU container. Its nodes, another driver's, may be missing."""

    cls: str
    name: str
    patterns: tuple[str, ...]
    nodes: tuple[DeviceNode, ...]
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
