"""What the device plugin should offer, and what keeps it from that."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ...base.components import DEVICES_UNIT, PLUGIN_UNIT
from ...base.errors import GpunodeError
from ...base.paths import OBSTACLES, PLUGIN_CONFIG, PLUGIN_STATE, POD_RESOURCES_SOCKET
from ...cdi import coverage, registry
from ...device_plugin import delivery
from ...gpu.inventory import Inventory
from ...host import systemd
from ...kubelet import obstacles, plugin_status
from ...kubelet.plugin_pod import LOGS
from ...kubelet.plugin_status import Status
from ...maintenance import conflicts
from ...plugin_config.load import from_file
from ...plugin_config.model import Config
from ...sharing.devices import Device
from ...sharing.resource_names import MIG_MODE_FIX
from ...sharing.resources import unmatched
from ..chain import Findings, at
from .expectation import Expectation, expect

_OBSTACLE_LINKS = {"driver_mismatch": "nvml", "cdi_file_missing": "cdi"}


@dataclass
class Offering:
    problems: Findings
    expected: Expectation | None = None
    strategies: list[str] = field(default_factory=list)
    status: Status = field(default_factory=Status)
    running: bool = False


def examine(inventory: Inventory, in_pod: bool) -> Offering:
    unit = systemd.status(PLUGIN_UNIT)
    found = _by_config(inventory, unit)
    found.running = unit.active or (in_pod and any(conflicts.servers()))
    found.problems.update(blind_spots(systemd.status(DEVICES_UNIT)))
    if not in_pod:
        found.problems.update(at("plugin", systemd.problems(PLUGIN_UNIT, unit, "The device plugin")))
    elif not found.running and (found.expected is None or found.expected.units):
        found.problems[f"The device plugin's pod does not serve. Run site.yml, or see {LOGS}."] = "plugin"
    return found


def blind_spots(watcher: systemd.UnitStatus, state_dir: Path = PLUGIN_STATE) -> Findings:
    """What could have the plugin call a GPU healthy that a pod cannot use."""
    unwatched = systemd.problems(DEVICES_UNIT, watcher, "The watch on the driver and the runtime")
    forgotten = (
        f"The plugin found its record of faults damaged, and kept it as {path}. It may now offer a GPU that "
        "had failed. Look for XIDs in `dmesg`, quarantine or reset those GPUs, and then delete that file."
        for path in sorted(state_dir.glob("health.json.unusable-*"))
    )
    return at("plugin", [*(unwatched if watcher.exists else ()), *forgotten])


def moved_kubelet(status: Status, root: str) -> Iterator[str]:
    """The problem of a plugin that was set up for another `--root-dir` than the kubelet's."""
    socket = Path(root, *POD_RESOURCES_SOCKET.parts[-2:])
    if status.running and status.silent_socket and Path(status.silent_socket).resolve() != socket.resolve():
        yield (
            f"The device plugin asks for the node's pods at {status.silent_socket}, but the kubelet's "
            f"directory is {root}. Run site.yml."
        )


def _by_config(inventory: Inventory, unit: systemd.UnitStatus) -> Offering:
    if not PLUGIN_CONFIG.exists():
        return Offering(at("plugin", [f"{PLUGIN_CONFIG} is missing. Run site.yml."] * unit.exists))
    try:
        status = plugin_status.read()
    except GpunodeError as error:
        return Offering({str(error): "plugin"})
    try:
        config = from_file(PLUGIN_CONFIG)
        expected = expect(inventory, config, status)
    except GpunodeError as error:
        return Offering({_refused(str(error)): "plugin"}, status=status)
    gaps = _cdi_gaps(config, expected.units)
    problems = {
        **at("mig", _mig_problems(config, expected.units)),
        **at("cdi", [*gaps[:1], *_missing_paths(config)]),
        **at("plugin", [*unmatched(inventory, config), *delivery.missing_dev_root(config)]),
        # The plugin finds the same gaps, and gives them as a fault of each GPU.
        **at("plugin", (fault for fault in expected.faults if not fault.endswith(tuple(gaps)))),
        **obstructed(expected.faults),
        **at("plugin", _status_problems(status, unit)),
    }
    return Offering(problems, expected, delivery.strategies_of(config), status)


def obstructed(faults: Sequence[str], report: Path = OBSTACLES) -> Findings:
    """The faults that the plugin only passes on, each at the link that causes it."""
    try:
        known = obstacles.read(report)
    except GpunodeError as error:
        return {str(error): "runtime"}
    return {
        fault: _OBSTACLE_LINKS.get(it.cause, "runtime")
        for it in known
        for fault in faults
        if fault.endswith(it.reason)
    }


def _refused(reason: str) -> str:
    return f"The plugin refuses the config on disk, and will not start with it. Run site.yml. {reason}"


def _mig_problems(config: Config, units: Sequence[Device]) -> Iterator[str]:
    for unit in units if config.mig_strategy == "none" else ():
        if unit.gpu.mig_mode == "enabled" and not unit.mig:
            yield f"GPU {unit.index} is in MIG mode, and is never offered whole. {MIG_MODE_FIX}"


def _cdi_gaps(config: Config, units: Sequence[Device]) -> list[str]:
    if not config.uses_cdi:
        return []
    named = {unit.uuid: unit for unit in units}
    return list(coverage.gaps(named, registry.resolvable_devices(config.cdi_spec_dirs)).values())


def _missing_paths(config: Config) -> Iterator[str]:
    for path in coverage.missing_paths()[:1] if config.uses_cdi else ():
        yield f"The CDI spec names {path}, which is gone, so no GPU container can start. {coverage.FIX}"


def _status_problems(status: Status, unit: systemd.UnitStatus) -> Iterator[str]:
    if status.running and status.config_error:
        yield _refused(status.config_error)
    if status.metrics_problem:
        yield f"{status.metrics_problem} The GPUs are served meanwhile."
    if unit.active and not status.running:
        yield f"The device plugin does not report its status. See `journalctl -u {PLUGIN_UNIT}`."
