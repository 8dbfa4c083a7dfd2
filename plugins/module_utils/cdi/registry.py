"""Which CDI devices a container runtime would find."""

from __future__ import annotations

from collections.abc import Container, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Callable

from ..base.errors import GpunodeError
from ..base.files import read_text
from ..base.paths import GENERATED_SPECS, STATIC_SPECS
from .device_nodes import gives_a_gpu
from .schema import Spec, decode

DEFAULT = (STATIC_SPECS, GENERATED_SPECS)


@dataclass(frozen=True)
class Resolved:
    """One definition of a device. Its dictionaries are shared between callers, so do not change them."""

    path: Path
    spec: Spec
    device: dict[str, Any]

    @property
    def nodes(self) -> frozenset[str]:
        """The host's nodes that are its own. Those include a GPU's that its file gives to every device."""
        return frozenset(filter(gives_a_gpu, _host_nodes(self.spec))).union(_host_nodes(self.device))


@dataclass(frozen=True)
class Registry:
    """Devices go by their qualified names, such as nvidia.com/gpu=0."""

    specs: dict[Path, Spec] = field(default_factory=dict)
    invalid: dict[Path, str] = field(default_factory=dict)
    devices: dict[str, Resolved] = field(default_factory=dict)
    conflicts: dict[str, list[Path]] = field(default_factory=dict)
    """The names that one directory defines twice. They are resolvable nowhere."""
    overridden: dict[str, list[Path]] = field(default_factory=dict)
    """For a resolvable name, the files of earlier directories that define it too."""


def load(path: Path) -> Spec:
    return decode(read_text(path) or "")


def resolve(
    directories: Iterable[Path] = DEFAULT, load: Callable[[Path], Spec] = load, skipped: Container[Path] = ()
) -> Registry:
    """Load the directories as a runtime does: a later one overrides an earlier one."""
    found = Registry()
    definitions: dict[str, list[Resolved]] = {}
    for path in spec_paths(directories, skipped):
        try:
            spec = found.specs[path] = load(path)
        except GpunodeError as error:  # It is invalid, or this process may not read it.
            found.invalid[path] = str(error)
            continue
        for device in spec["devices"]:
            name = f"{spec['kind']}={device['name']}"
            definitions.setdefault(name, []).append(Resolved(path, spec, device))
    for name, candidates in definitions.items():
        if len(candidates) == 1:
            found.devices[name] = candidates[0]
            continue
        paths = [candidate.path for candidate in candidates]
        parents = [path.parent for path in paths]
        if rivals := [path for path in paths if parents.count(path.parent) > 1]:
            found.conflicts[name] = rivals
            continue
        found.devices[name] = candidates[-1]
        found.overridden[name] = paths[:-1]
    return found


def resolvable_devices(
    directories: Iterable[Path] = DEFAULT, skipped: Container[Path] = ()
) -> dict[str, frozenset[str]]:
    """Each name that a runtime would resolve, with its own device nodes."""
    return {name: device.nodes for name, device in resolve(directories, skipped=skipped).devices.items()}


def _host_nodes(part: Spec) -> list[str]:
    """The host's device nodes that a spec gives to all of its devices, or that one device adds."""
    nodes = (part.get("containerEdits") or {}).get("deviceNodes") or ()
    return [str(node.get("hostPath") or node["path"]) for node in nodes]


def valid_specs(directory: Path, skipped: Container[Path] = ()) -> dict[Path, Spec]:
    """The specs that a runtime would load from a directory."""
    specs = {}
    for path in spec_paths([directory], skipped):
        with suppress(GpunodeError):
            specs[path] = load(path)
    return specs


def spec_paths(directories: Iterable[Path], skipped: Container[Path] = ()) -> list[Path]:
    """The files that a runtime tries to load, in its order."""
    return [path for directory in _distinct(directories) for path in _files(directory) if path not in skipped]


def _distinct(directories: Iterable[Path]) -> list[Path]:
    """A directory that is listed twice, as /run/cdi and /var/run/cdi are, counts at its last place."""
    last = {directory.resolve(): directory for directory in reversed(list(directories))}
    return list(reversed(last.values()))


def _files(directory: Path) -> list[Path]:
    try:
        return sorted(p for p in directory.iterdir() if p.suffix in (".json", ".yaml") and p.is_file())
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise GpunodeError(f"Cannot list the CDI specs in {directory}: {error.strerror}.") from error
