"""The services that a MIG change stops, on record in /run."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from ..base import stored
from ..base.components import CDI_REFRESH_UNIT, CDI_UNIT, MIG_UNIT, PLUGIN_UNIT
from ..base.errors import GpunodeError
from ..base.files import write_atomically
from ..base.paths import MIG_STOPPED_UNITS, PROGRAM_LINK
from ..base.process import run
from ..maintenance import clients

# NVIDIA's own let a change through. Ours wait for their turn.
HARMLESS = (*clients.DRIVER_DAEMONS, "nvidia-cdi-refresh.service", MIG_UNIT, CDI_UNIT, CDI_REFRESH_UNIT)
_GENERATE_SECONDS = 300


class Daemons(clients.Clients):
    def __init__(self, more: Sequence[str] = (), root: Path = Path("/")) -> None:
        services = [unit if unit.endswith(".service") else f"{unit}.service" for unit in more]
        # The plugin is first: without it, the kubelet can give no pod a GPU.
        self.units = list(dict.fromkeys([*clients.OUR_HOLDERS, *clients.MONITORS, *services]))
        self._has_systemd = (root / "run/systemd/system").is_dir()
        self._file = root / MIG_STOPPED_UNITS.relative_to("/")
        self._program = root / PROGRAM_LINK.relative_to("/")

    def stopped(self) -> list[str]:
        fix = "Start the units that it names, and delete it."
        return stored.read(self._file, lambda fields: [str(it) for it in fields["units"]], fix) or []

    def record(self, units: list[str]) -> None:
        if units:
            write_atomically(self._file, stored.render({"units": units}))
        else:
            self._file.unlink(missing_ok=True)

    def running(self, *, but_plugin: bool) -> list[str]:
        units = [unit for unit in self.units if not (but_plugin and unit == PLUGIN_UNIT)]
        return clients.running(units) if self._has_systemd else []

    def resume(self, *, wait: bool, plugin_waits: bool = False) -> list[str]:
        """Write the CDI specs and start the services. Returns warnings."""
        return [*self._renew_specs(), *self.start(wait=wait)] if self.stopped() or plugin_waits else []

    def _renew_specs(self) -> list[str]:
        """In an old spec, a name may lead to another slice. At boot, the specs' unit is still to run."""
        if not self._has_systemd:
            return []
        if run(["systemctl", "is-active", CDI_UNIT], check=False).stdout.strip() != "active":
            return []
        try:
            run([str(self._program), "cdi", "generate"], timeout=_GENERATE_SECONDS)
        except GpunodeError as error:
            return [f"The CDI specs were not written after the MIG change. {error}"]
        return []
