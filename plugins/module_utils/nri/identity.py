"""Which physical GPU a CDI device gives. Names are aliases, so the device nodes decide."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ..base.files import read_text
from ..cdi.device_nodes import gives_a_gpu, gpu_node
from ..cdi.names import GPU_KIND, PLUGIN_KIND
from ..cdi.registry import Registry, Resolved
from ..gpu.selectors import gpu_selector, mig_selector

_GPU_MAJOR = 195
_FIRST_CONTROL_MINOR = 254
_CAPS_OF_A_MIG_DEVICE = 2


class Unit(NamedTuple):
    """One GPU or MIG device."""

    gpu: str  # Its node, which a MIG device shares with its parent.
    caps: frozenset[str]

    @property
    def parent(self) -> Unit:
        """The whole GPU."""
        return Unit(self.gpu, frozenset())


class Probed(NamedTuple):
    """What the kernel module says about a GPU."""

    selectors: frozenset[str]
    model: str


def probe(root: Path = Path("/")) -> dict[str, Probed]:
    """By device node. It needs neither NVML nor a privilege, but a hung GPU can stall it."""
    found = {}
    for path in root.glob("proc/driver/nvidia/gpus/*/information"):
        fields = dict(re.findall(r"^([^:\n]+):[ \t]*(.*?)[ \t]*$", read_text(path) or "", re.M))
        if fields.get("Device Minor", "").isdigit():
            # The UUID is question marks until the driver has first started the GPU.
            selectors = filter(None, map(gpu_selector, (path.parent.name, fields.get("GPU UUID", ""))))
            node = gpu_node(int(fields["Device Minor"]))
            found[node] = Probed(frozenset(selectors), fields.get("Model", ""))
    return found


def is_exclusive(name: str) -> bool:
    """Whether the name takes its GPUs for one pod, as a management device does not."""
    return name.partition("=")[0] in (GPU_KIND, PLUGIN_KIND)


def names_one_gpu(name: str) -> bool:
    """Whether the name is of the sort that any namespace may ask for."""
    return is_exclusive(name) and name.partition("=")[2] != "all"


def is_cap(path: str) -> bool:
    """Whether a node is a MIG instance's."""
    return "/nvidia-caps/" in path


def unit_of(name: str, resolved: Resolved) -> Unit | None:
    """None for a device that is not exactly one GPU or MIG device."""
    if not names_one_gpu(name):
        return None
    paths = _gpu_paths(resolved)
    caps = frozenset(filter(is_cap, paths))
    gpus = paths - caps
    if not paths and _selectors_in(name):  # A spec that gives its GPUs in another way.
        return Unit(json.dumps(resolved.device["containerEdits"], sort_keys=True), caps)
    return Unit(gpus.pop(), caps) if len(gpus) == 1 and len(caps) <= _CAPS_OF_A_MIG_DEVICE else None


def units_of(name: str, resolved: Resolved) -> list[Unit]:
    """What an exclusive name takes. One that gives several devices takes each of their GPUs whole."""
    if unit := unit_of(name, resolved):
        return [unit]
    paths = _gpu_paths(resolved) if is_exclusive(name) else set()
    return [Unit(path, frozenset()) for path in sorted(paths) if not is_cap(path)]


def uuids(registry: Registry, probed: Mapping[str, Probed]) -> dict[Unit, str]:
    """The UUID of each GPU and MIG device, as far as the specs and the kernel tell."""
    named = [(unit_of(name, resolved), _selectors_in(name)) for name, resolved in registry.devices.items()]
    named += [(Unit(node, frozenset()), set(gpu.selectors)) for node, gpu in probed.items()]
    return {
        unit: selector
        for unit, selectors in named
        for selector in selectors
        if unit and selector.startswith("MIG-" if unit.caps else "GPU-")
    }


def aliases(registry: Registry, probed: Mapping[str, Probed]) -> dict[str, set[str]]:
    """The index, UUID and PCI address of each Unit.gpu, as far as the specs and the kernel tell."""
    found = {node: set(gpu.selectors) for node, gpu in probed.items()}
    for name, resolved in registry.devices.items():
        if unit := unit_of(name, resolved):
            found.setdefault(unit.gpu, set()).update(_selectors_in(name))
    return found


def could_be(selector: str, gpu: str, known: Mapping[str, Iterable[str]]) -> bool:
    """Whether nothing rules out that the selector means this GPU."""
    if selector in known[gpu]:
        return True
    has_another = any(_form(own) == _form(selector) for own in known[gpu])
    return not has_another and not any(selector in others for others in known.values())


def _form(selector: str) -> str:
    """A MIG device's UUID is a form of its own, since it says nothing about its parent's."""
    return "index" if selector.isdigit() else "address" if ":" in selector else selector[:3]


def _selectors_in(name: str) -> set[str]:
    """What a device's name says about it and its parent. nvidia-ctk also writes gpu0 and mig0:1."""
    device = name.partition("=")[2]
    if index := re.fullmatch(r"(?:gpu|mig)?([0-9]+)(?::[0-9]+)?", device):
        return {str(int(index[1]))}
    if device.startswith(("GPU-", "MIG-")):
        return {gpu_selector(device) or mig_selector(device) or device}
    return set(filter(None, [gpu_selector(device)]))


def _gpu_paths(resolved: Resolved) -> set[str]:
    parts = (resolved.spec, resolved.device)
    nodes = (node for part in parts for node in (part.get("containerEdits") or {}).get("deviceNodes") or ())
    return set(filter(None, map(_gpu_path, nodes)))


def _gpu_path(node: Mapping[str, Any]) -> str | None:
    """A GPU's or MIG instance's node under its usual path. The runtime trusts numbers over paths."""
    minor = node.get("minor") or 0
    if node.get("major") == _GPU_MAJOR:
        return gpu_node(minor) if minor < _FIRST_CONTROL_MINOR else None
    paths = (str(node.get("hostPath") or ""), str(node["path"]))
    return next((path[path.rfind("/dev/") :] for path in paths if gives_a_gpu(path)), None)
