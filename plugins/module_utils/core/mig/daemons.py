"""Stops the daemons that hold GPUs, on record, so that the next run starts what a killed one left stopped."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path

from ..errors import GpunodeError
from ..files import read_text, write_atomically
from ..paths import MIG_STOPPED_UNITS, PROGRAM_LINK
from ..process import last_lines, run
from ..units import CDI_REFRESH_UNIT, CDI_UNIT, MIG_UNIT, MONITORS, PLUGIN_UNIT

# In the order of stopping. The plugin is first: without it, the kubelet can give no pod a GPU.
HOLDERS = (PLUGIN_UNIT, *MONITORS)
# NVIDIA's own let a change through. Ours wait for their turn.
HARMLESS = (
    "nvidia-persistenced.service",
    "nvidia-fabricmanager.service",
    "nvidia-imex.service",
    "nvidia-cdi-refresh.service",
    MIG_UNIT,
    CDI_UNIT,
    CDI_REFRESH_UNIT,
)
_FORMAT_VERSION = 1
_TIMEOUT_SECONDS = 300


class Daemons:
    def __init__(self, more: Sequence[str] = (), root: Path = Path("/")) -> None:
        services = [unit if unit.endswith(".service") else f"{unit}.service" for unit in more]
        self.units = list(dict.fromkeys([*HOLDERS, *services]))
        self._has_systemd = (root / "run/systemd/system").is_dir()
        self._record = root / MIG_STOPPED_UNITS.relative_to("/")
        self._program = root / PROGRAM_LINK.relative_to("/")

    def stopped(self) -> list[str]:
        """Those that are still to be started again."""
        try:
            record = json.loads(read_text(self._record) or "{}")
            if record and record["version"] != _FORMAT_VERSION:
                raise ValueError(f"format version {record['version']!r}")
            return [str(unit) for unit in record.get("units", ())]
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise GpunodeError(
                f"{self._record} cannot be used ({error}). Start the units that it names, and delete it."
            ) from error

    def running(self) -> list[str]:
        """One that waits for its next try counts. At boot, one that waits for its first start does not."""
        if not self._has_systemd:
            return []
        states = run(["systemctl", "is-active", "--", *self.units], check=False).stdout.split()
        if len(states) != len(self.units):
            raise GpunodeError("systemd does not say which daemons run. See `systemctl status`.")
        return [
            unit for unit, state in zip(self.units, states) if state not in ("inactive", "failed", "unknown")
        ]

    def stop(self) -> list[str]:
        running = self.running()
        if running:
            units = list(dict.fromkeys([*self.stopped(), *running]))
            write_atomically(self._record, json.dumps({"version": _FORMAT_VERSION, "units": units}) + "\n")
        for unit in running:
            run(["systemctl", "stop", "--", unit], timeout=_TIMEOUT_SECONDS)
        return running

    def start(self, *, wait: bool) -> list[str]:
        """Returns warnings. A unit that these are ordered after must not wait for them."""
        warnings = self._renew_specs() if self.stopped() else []
        for unit in reversed(self.stopped()):
            argv = ["systemctl", "start", *([] if wait else ["--no-block"]), "--", unit]
            done = run(argv, check=False, timeout=_TIMEOUT_SECONDS)
            if done.returncode != 0:
                warnings.append(
                    f"{unit} was stopped for the MIG change, and did not start again. "
                    f"See `journalctl -u {unit}`. {last_lines(done.stderr, 2)}"
                )
        self._record.unlink(missing_ok=True)
        return warnings

    def _renew_specs(self) -> list[str]:
        """In an old spec, a name may lead to another slice. At boot, the specs' unit is still to run."""
        if run(["systemctl", "is-active", CDI_UNIT], check=False).stdout.strip() != "active":
            return []
        try:
            run([str(self._program), "cdi", "generate"], timeout=_TIMEOUT_SECONDS)
        except GpunodeError as error:
            return [f"The CDI specs were not written after the MIG change. {error}"]
        return []
