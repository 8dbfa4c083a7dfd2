"""Running the NRI plugin, and noticing when the runtime goes on without it."""

from __future__ import annotations

import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ..base import paths, stored
from ..base.components import NRI_UNIT
from ..base.errors import GpunodeError
from ..base.files import HEADER, write_atomically
from ..base.words import some
from ..host import systemd
from ..host.changes import Changes
from . import reservations, settings, status

FLAGS_FILE = Path("/etc/gpunode/nri.env")
# systemd splits the flags at spaces, and reads quotes and backslashes.
_PLAIN_PATH = re.compile(r"/[\w./@+-]+", re.A)
_CONNECT_SECONDS = 30
_RECONNECT_SECONDS = 3


@dataclass(frozen=True)
class Namespaces:
    toolkit: str | None
    management: Sequence[str] | None
    gpu: Sequence[str] | None

    def flags(self) -> list[str]:
        """Raises on a name that the plugin would refuse, so what passes needs no quotes."""
        own = settings.namespaces([self.toolkit or ""], "nri_plugin_namespace")
        if len(own) != 1:
            raise GpunodeError(
                "nri_plugin_namespace takes one name. List others in nri_plugin_management_namespaces."
            )
        others = settings.namespaces(self.management or (), "nri_plugin_management_namespaces")
        flags = [f"--nri-namespace={own[0]}"]
        flags += [f"--nri-management-cdi-device-namespaces={name}" for name in others]
        if self.gpu is not None:
            allowed = settings.namespaces(self.gpu, "nri_plugin_gpu_namespaces")
            flags.append(f"--nri-gpu-namespaces={','.join(allowed)}")
        return flags


def place_flags(socket: str, spec_dirs: Sequence[str]) -> list[str]:
    """The plugin has to judge the very specs that the runtime applies."""
    places = [("nri-socket", socket), *(("cdi-spec-dir", folder) for folder in spec_dirs)]
    for _, path in places:
        if not _PLAIN_PATH.fullmatch(path):
            raise GpunodeError(
                f"The runtime has {path!r} as its NRI socket or a CDI folder. Give it a plain absolute path."
            )
    return [f"--{name}={path}" for name, path in places]


def ensure(changes: Changes, unit: str, release: str, words: Sequence[str], *, runtime_runs: bool) -> None:
    flags = " ".join(words)
    # The unit keeps its reservations there, also on a node that has no device plugin.
    changes.own("files", [str(paths.PLUGIN_STATE)])
    changes.write(FLAGS_FILE, f'{HEADER}NRI_FLAGS="{flags}"\n')
    try:
        systemd.ensure_unit(changes, NRI_UNIT, unit, [flags, release])
    except GpunodeError:
        changes.undo_writes()
        raise
    if runtime_runs and not changes.check_mode:
        found = _connected(_CONNECT_SECONDS)
        if not (found and found.connected):
            raise GpunodeError(_disconnected(found))


def remove(changes: Changes) -> None:
    if systemd.status(NRI_UNIT).exists:
        changes.warn(
            "Without the NRI plugin, nvidia.cdi.k8s.io annotations have no effect. Containers that have "
            "devices through them lose those at their next restart: give such pods an nvidia.com/gpu limit."
        )
    systemd.remove_unit(changes, NRI_UNIT)
    changes.remove(FLAGS_FILE)
    _hand_over_reservations(changes)


def _hand_over_reservations(changes: Changes) -> None:
    """Running pods keep their GPUs. The device plugin sees them end, and awaits none after a reboot."""
    path = paths.PLUGIN_STATE / reservations.FILE
    if path.exists() and not changes.check_mode:
        try:
            running = [replace(each, boot_id=None) for each in reservations.live() if each.cgroup]
        except stored.DamagedFileError:
            running = []
        write_atomically(path, reservations.render(running))


def problems(*, runtime_runs: bool) -> Iterator[str]:
    """NRI fails open, so nothing else shows that the plugin is away."""
    if faults := systemd.problems(NRI_UNIT, systemd.status(NRI_UNIT), "The NRI plugin"):
        yield from faults
    elif runtime_runs:
        found = _connected(_RECONNECT_SECONDS)
        if not (found and found.connected):
            yield _disconnected(found)
        elif found.missed:
            yield missed(found.missed)


def missed(containers: Sequence[str]) -> str:
    return (
        "These containers started while the NRI plugin was away, and lack the devices that their "
        f"annotations list: {some(containers)}. Create their pods again."
    )


def warnings() -> Iterator[str]:
    if (found := status.read()) and found.unclaimed:
        yield (
            f"Annotations name containers that the NRI plugin has not seen: {some(found.unclaimed)}. "
            "Unless they are init containers or yet to start, correct the names in the keys."
        )


def _connected(seconds: float) -> status.Status | None:
    deadline = time.monotonic() + seconds
    while not ((found := status.read()) and found.connected) and time.monotonic() < deadline:
        time.sleep(0.1)
    return found


def _disconnected(found: status.Status | None) -> str:
    reason = f" {found.problem.rstrip('.')}." if found and found.problem else ""
    return (
        "The NRI plugin is not connected to the runtime, so annotated pods start without their devices."
        f"{reason} See `journalctl -u {NRI_UNIT}`."
    )
