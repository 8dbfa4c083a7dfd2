"""Whether the specs that a runtime would load really give each GPU. The plugin and verify both ask."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from ..base.errors import GpunodeError
from ..base.files import read_text
from ..gpu.inventory import Device
from . import registry
from .device_nodes import gives_a_gpu, nodes_of
from .names import PLUGIN_VENDOR, plugin_device
from .schema import Spec, is_ours

FIX = "Run `gpunode cdi generate` on the node."


def plugin_devices(directories: Sequence[Path]) -> dict[str, frozenset[str]]:
    """The names that a runtime would resolve for the plugin, with their nodes. There may be others too."""
    return registry.resolvable_devices(directories, _unrelated(directories))


def _unrelated(directories: Sequence[Path]) -> set[Path]:
    """Our own specs of the kinds that the plugin never names. They are YAML, which is slow to parse."""
    found = set()
    for path in registry.spec_paths(directories):
        with suppress(GpunodeError):
            text = read_text(path) or ""
            if is_ours(text) and PLUGIN_VENDOR not in text:
                found.add(path)
    return found


def gaps(devices: Mapping[str, Device], defined: Mapping[str, frozenset[str]]) -> dict[str, str]:
    """Why a GPU or MIG device cannot be handed over, by UUID.

    `devices` has them under their names in the specs. `defined` is from `plugin_devices`.
    """
    reasons = ((device.uuid, _gap(plugin_device(id), device, defined)) for id, device in devices.items())
    return {uuid: reason for uuid, reason in reasons if reason}


def _gap(name: str, device: Device, defined: Mapping[str, frozenset[str]]) -> str | None:
    try:
        fault = mismatch(device, defined.get(name, ()))
    except GpunodeError as error:
        return str(error)
    if name not in defined:
        return f"No valid CDI spec defines {name}, or two in one directory do. {FIX}"
    return f"The CDI spec of {name} is stale: {fault}. {FIX}" if fault else None


def mismatch(device: Device, nodes: Iterable[str]) -> str | None:
    """How the nodes that a spec gives differ from the device's. Raises where those are unknown."""
    own = nodes_of(device)
    # Another program's spec may take the nodes from under a driver root.
    given = {path[path.rfind("/dev/") :] for path in nodes if "/dev/" in path}
    if lacking := [node for node in own if node not in given]:
        return f"it lacks {lacking[0]}, so it may give another pod's GPU"
    if others := sorted(filter(gives_a_gpu, given.difference(own))):
        return f"it also gives {others[0]}, which is another device's"
    return None


def named_paths(spec: Spec) -> list[str]:
    """The host's nodes, mounted files and hooks that a spec names."""
    paths = set()
    for part in (spec, *spec["devices"]):
        edits = part.get("containerEdits") or {}
        items = (item for key in ("deviceNodes", "mounts", "hooks") for item in edits.get(key) or ())
        paths |= {str(item.get("hostPath") or item["path"]) for item in items}
    # A mount of a file system such as tmpfs has no path for its source.
    return sorted(path for path in paths if path.startswith("/"))


def missing_paths(directories: Sequence[Path] = registry.DEFAULT) -> list[str]:
    """What the plugin's specs name and the node lacks. Any one of them stops a container's start."""
    found = registry.resolve(directories, skipped=_unrelated(directories))
    specs = [spec for spec in found.specs.values() if spec["kind"].startswith(f"{PLUGIN_VENDOR}/")]
    return sorted({path for spec in specs for path in named_paths(spec) if not Path(path).exists()})


def is_gone(path: str) -> bool:
    """False for a path that this process may not look at."""
    try:
        Path(path).stat()
    except PermissionError:
        return False
    except (OSError, ValueError):
        return True
    return False
