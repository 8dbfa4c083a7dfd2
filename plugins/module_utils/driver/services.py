"""Sets up the driver's daemons."""

from __future__ import annotations

import re
from pathlib import Path

from ..base.files import HEADER, read_text
from ..gpu.pci import Bus
from ..host import systemd, unit_files
from ..host.changes import Changes
from ..maintenance.clients import DRIVER_DAEMONS, IMEX, PERSISTENCED
from .request import DriverRequest

IMEX_NODES = Path("/etc/nvidia-imex/nodes_config.cfg")
_DROP_IN = systemd.UNIT_DIRECTORY / f"{PERSISTENCED}.d/gpunode.conf"
_RESTART_DUE = "restart due"


def wanted(bus: Bus, request: DriverRequest) -> list[str]:
    return [
        unit for unit, on in zip(DRIVER_DAEMONS, (request.persistenced, bus.switched, request.imex)) if on
    ]


def _imex_text(request: DriverRequest) -> str:
    return "".join(f"{node}\n" for node in request.imex_nodes)


def imex_disturbance(changes: Changes, request: DriverRequest) -> str | None:
    """What is to be done to a running IMEX, which jobs across nodes rely on."""
    if _imex_is_given_up(changes, request):
        return "Stopping IMEX" if systemd.status(IMEX).active else None
    new_peers = request.imex_nodes and _outdated(changes, IMEX, IMEX_NODES, _imex_text(request))
    return "Restarting IMEX with other nodes" if new_peers and systemd.status(IMEX).active else None


def ensure(changes: Changes, bus: Bus, request: DriverRequest, ours: bool) -> None:
    """Another's driver gets only the daemons that it came with."""
    files = {
        PERSISTENCED: (_DROP_IN, _persistence_drop_in() if request.persistenced else ""),
        IMEX: (IMEX_NODES, _imex_text(request)),
    }
    if not files[PERSISTENCED][1]:
        changes.remove(_DROP_IN)
    for unit in wanted(bus, request):
        found = systemd.status(unit)
        if ours or found.exists:
            _run_with(changes, unit, found, *files.get(unit, (Path(), "")))
    if not request.persistenced:
        _disable(changes, PERSISTENCED)
    if _imex_is_given_up(changes, request):
        _disable(changes, IMEX)


def _run_with(changes: Changes, unit: str, found: systemd.UnitStatus, file: Path, text: str) -> None:
    """Have a daemon run, and with this text in one of its files if there is a text."""
    outdated = bool(text) and _outdated(changes, unit, file, text)
    if outdated:
        unit_files.plan_reload(changes)
        # So that the next run restarts it, if this one is killed in between.
        changes.record.started[unit] = _RESTART_DUE
        changes.save()
        changes.write(file, text)
        unit_files.reload(changes)
    unit_files.ensure_running(changes, unit, outdated=outdated, found=None if outdated else found)
    if changes.record.started.pop(unit, None):
        changes.save()


def _outdated(changes: Changes, unit: str, file: Path, text: str) -> bool:
    return read_text(file) != text or changes.record.started.get(unit) == _RESTART_DUE


def _imex_is_given_up(changes: Changes, request: DriverRequest) -> bool:
    return not request.imex and any(name.startswith("nvidia-imex") for name in changes.record.packages)


def _persistence_drop_in() -> str:
    """Ubuntu's unit leaves persistence mode off, and stops once nothing wants it."""
    packaged = systemd.properties(PERSISTENCED, "FragmentPath").get("FragmentPath")
    text = read_text(Path(packaged)) if packaged else None
    command = re.search(r"(?m)^ExecStart=.* --no-persistence-mode\b.*$", text or "")
    if command is None:
        return ""
    fixed = command[0].replace("--no-persistence-mode", "--persistence-mode")
    return f"{HEADER}[Unit]\nStopWhenUnneeded=no\n\n[Service]\nExecStart=\n{fixed}\n"


def _disable(changes: Changes, unit: str) -> None:
    found = systemd.status(unit)
    if found.active or found.enablement == "enabled":
        changes.note(unit, found.state, "stopped and disabled")
        unit_files.disable(changes, unit, now=True)
