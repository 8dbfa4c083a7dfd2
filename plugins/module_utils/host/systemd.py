"""Asking systemd about units, and keeping our own installed and running."""

from __future__ import annotations

import hashlib
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..base.errors import GpunodeError
from ..base.files import read_text
from ..base.process import run
from . import reload_risk
from .changes import Changes

UNIT_FOLDER = Path("/etc/systemd/system")
_START_TIMEOUT = 600


@dataclass(frozen=True)
class UnitStatus:
    exists: bool
    state: str
    enablement: str

    @property
    def active(self) -> bool:
        return self.state == "active"


def show(unit: str, *names: str, timeout: float = 60) -> str:
    return run(["systemctl", "show", f"--property={','.join(names)}", "--", unit], timeout=timeout).stdout


def parse(shown: str) -> dict[str, str]:
    return dict(line.split("=", 1) for line in shown.splitlines() if "=" in line)


def properties(unit: str, *names: str, timeout: float = 60) -> dict[str, str]:
    return parse(show(unit, *names, timeout=timeout))


def started_at(unit: str) -> float | None:
    """When its main process started, as a file's time would say it. None if it never has."""
    name = "ExecMainStartTimestampMonotonic"
    microseconds = int(properties(unit, name).get(name) or 0)
    return time.time() - time.monotonic() + microseconds / 1e6 if microseconds else None


def status(unit: str) -> UnitStatus:
    values = properties(unit, "LoadState", "ActiveState", "UnitFileState")
    return UnitStatus(
        exists=values["LoadState"] != "not-found",
        state=values["ActiveState"],
        enablement=values.get("UnitFileState", ""),
    )


def journal(unit: str, lines: int = 10) -> str:
    argv = ["journalctl", "--boot", "--no-pager", "--output=cat", f"--lines={lines}", f"--unit={unit}"]
    return run(argv, check=False).stdout.strip()


def restart(unit: str) -> None:
    """Start a unit afresh and wait until it is up."""
    run(["systemctl", "reset-failed", unit], check=False)
    if run(["systemctl", "restart", unit], check=False, timeout=_START_TIMEOUT).returncode != 0:
        raise GpunodeError(f"{unit} did not start. Its journal ends with:\n{journal(unit)}")


def plan_reload(changes: Changes) -> None:
    """Refuse a change that reloads systemd while containers would lose their GPUs by it. Call it first.

    A dry run only notes it: preflight judges those, as it knows whether the node is drained first.
    """
    changes.report.reloads_systemd = True
    if not changes.check_mode:
        reload_risk.require_none()


def reload(changes: Changes) -> None:
    _run_reloading(changes, "daemon-reload")


def enable(changes: Changes, unit: str, *, now: bool = False) -> None:
    _run_reloading(changes, "enable", *(["--now"] if now else []), unit)


def disable(changes: Changes, unit: str, *, now: bool = False) -> None:
    _run_reloading(changes, "disable", *(["--now"] if now else []), unit)


def _run_reloading(changes: Changes, *words: str) -> None:
    plan_reload(changes)
    if not changes.check_mode:
        run(["systemctl", *words], timeout=_START_TIMEOUT)


def _is_stale(unit: str) -> bool:
    """Whether its files have changed since systemd read them."""
    return properties(unit, "NeedDaemonReload").get("NeedDaemonReload") != "no"


def ensure_running(changes: Changes, unit: str, *, outdated: bool = False) -> None:
    """Have a unit active now and enabled for the next boot."""
    found = status(unit)
    if outdated or not found.active:
        changes.note(unit, found.state, "restarted" if found.active else "active")
        if not changes.check_mode:
            restart(unit)
    if found.enablement not in ("enabled", "static"):
        changes.note(unit, found.enablement, "enabled")
        enable(changes, unit)


def ensure_unit(
    changes: Changes,
    unit: str,
    content: str,
    restart_on: Sequence[str],
    *,
    triggered: bool = False,
    overridden: Sequence[str] = (),
    found: UnitStatus | None = None,
) -> None:
    """Install one of our units and have it run with this content. If it cannot, put the old one back.

    The restart follows from the node's record and not from this run's write, so a run that was
    killed in between is finished by the next. A triggered unit is left for another to start.
    `overridden` are the units that have a drop-in which goes with this one. `found` is its status, if the
    caller has just read that.
    """
    found = found or status(unit)
    if found.enablement.startswith("masked"):
        raise GpunodeError(f"{unit} is masked. Run `systemctl unmask {unit}`, or skip the role.")
    digest = hashlib.sha256("\0".join([content, *restart_on]).encode()).hexdigest()
    if read_text(UNIT_FOLDER / unit) != content:
        plan_reload(changes)
    rewritten = changes.write(UNIT_FOLDER / unit, content)
    outdated = rewritten or changes.record.started.get(unit) != digest
    # A new release of the program needs only a restart.
    if rewritten or (outdated and any(map(_is_stale, (unit, *overridden)))):
        reload(changes)
    try:
        if not triggered and (outdated or not found.active or found.enablement != "enabled"):
            ensure_running(changes, unit, outdated=outdated)
    except GpunodeError as error:
        if not rewritten:
            raise
        raise GpunodeError(f"{error}\n{_roll_back(changes, unit, found)}") from error
    if outdated:
        changes.record.started[unit] = digest
        changes.save()


def remove_unit(changes: Changes, unit: str) -> None:
    """Stop one of our units and take it off the node."""
    path = UNIT_FOLDER / unit
    if path.exists():
        disable(changes, unit, now=True)
        if not changes.check_mode:
            run(["systemctl", "reset-failed", unit], check=False)
        changes.remove(path)
        reload(changes)
    else:
        changes.remove(path)
    if changes.record.started.pop(unit, None):
        changes.save()


def problems(unit: str, found: UnitStatus, program: str) -> list[str]:
    """Why one of our services does not run, now or after the next boot."""
    if not found.exists:
        return [f"{program} is not installed. Run site.yml."]
    if not found.active:
        return [
            f"{program} is not running: {unit} is {found.state}. Start it with "
            f"`systemctl start {unit}`; if it stops again, `journalctl -u {unit}` says why."
        ]
    if found.enablement != "enabled":
        return [f"{program} will not start at the next boot. Run `systemctl enable {unit}`."]
    return []


def _roll_back(changes: Changes, unit: str, before: UnitStatus) -> str:
    run(["systemctl", "stop", unit], check=False, timeout=_START_TIMEOUT)
    changes.undo_writes()
    reload(changes)
    if before.active:
        try:
            restart(unit)
        except GpunodeError:
            return "The earlier unit file is back, and does not start either."
    return "The unit is back as it was."
