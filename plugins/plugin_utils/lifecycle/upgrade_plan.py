"""Plans one node's upgrade: from what to what, whether it drains, and what a rollback restores.

These are pure functions.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from ...module_utils.driver.context import DriverOutcome
from ...module_utils.driver.request import PREFIX
from ...module_utils.lifecycle.upgrade import NodeVersions
from ...module_utils.mig.install import GpuResult, MigResult
from ...module_utils.mig.layout import MigSpec
from ..components.container_toolkit import ToolkitState
from ..settings import driver_aliases

TOOLKIT_VERSION, PLUGIN_CONFIG, RELEASE = "container_toolkit_version", "device_plugin_config", "release"
_MODULE_OPTIONS, _LAYOUT = f"{PREFIX}module_options", "mig_layout"
_CONFIG = ("config_file", "config_map", "replicas", "mig_strategy", "excluded_gpus", "device_list_strategy")
# The variables that an earlier value takes the place of.
_REPLACED = {
    _MODULE_OPTIONS: [it for it in driver_aliases.NAMES if re.search("branch|version|module_params", it)],
    _LAYOUT: ["mig_parted_config", "mig_parted_config_file", "mig_parted_selected_config"],
    PLUGIN_CONFIG: [f"device_plugin_{name}" for name in _CONFIG],
}
_DRIVER = [PREFIX + it for it in ("version", "source", "modules", "build")]
_SETTABLE = (*_DRIVER, *_REPLACED, TOOLKIT_VERSION, RELEASE)


@dataclass(frozen=True)
class Forecast:
    """What preflight's trials say that the roles would make of the node. None for a role that is skipped."""

    release: str | None = None
    driver: DriverOutcome | None = None
    toolkit: ToolkitState | None = None
    mig: MigResult | None = None
    config: str | None = None
    reload_needs_drain: bool = False
    """Whether pods would lose their GPUs by a reload of systemd."""


@dataclass
class UpgradePlan:
    changes: list[str] = field(default_factory=list)
    drains: bool = False
    reboots: bool = False
    gpus: list[str] | None = None
    """The UUIDs of the only GPUs that are drained. None is all of them."""
    earlier: dict[str, Any] = field(default_factory=dict)
    """The variables, and the release of the program, to go back to. The node stores them in upgrade.json."""
    resumed: bool = False
    """Whether an earlier run was interrupted here."""

    @property
    def changes_driver(self) -> bool:
        return _MODULE_OPTIONS in self.earlier

    @property
    def overrides(self) -> dict[str, Any]:
        """The earlier variables, and None for each that contradicts them or judges by what was to come."""
        unset = ["verify_assertions", "verify_smoke_test", "verify_cuda_image"]
        unset += [it for name, replaced in _REPLACED.items() if name in self.earlier for it in replaced]
        return {**dict.fromkeys(unset), **{name: it for name, it in self.earlier.items() if name != RELEASE}}

    def __str__(self) -> str:
        if not self.changes:
            return "no change"
        drain = "drains" if self.drains else "does not drain"
        if self.gpus is not None:
            drain += " only the GPUs that change"
        reboot = "reboots" if self.reboots else "plans no reboot"
        return f"{'; '.join(self.changes)}. It {drain}, and {reboot}"


def make(has: NodeVersions, coming: Forecast) -> UpgradePlan:
    plan, driver, mig = UpgradePlan(resumed=has.unfinished is not None), coming.driver, coming.mig
    changing = [gpu for gpu in mig.gpus if gpu.changed] if mig else []
    if driver:
        _add_driver(plan, has, driver)
    # A dry run that cannot read the repository's index knows no version.
    if (toolkit := coming.toolkit) and toolkit.managed and toolkit.version != (has.toolkit or ""):
        plan.changes.append(f"toolkit {has.toolkit or 'none'} to {toolkit.version or 'an available one'}")
        plan.earlier[TOOLKIT_VERSION] = has.toolkit
    if changing:
        _add_layout(plan, has, changing)
    if coming.release not in (None, has.release):
        plan.changes.append(f"program {has.release} to {coming.release}")
        plan.earlier[RELEASE] = has.release
    if coming.config not in (None, has.config):
        plan.changes.append("the plugin's config")
        plan.earlier[PLUGIN_CONFIG] = has.config
    returning = has.unfinished or {}
    if plan.resumed:
        plan.changes.append("the rest of an interrupted upgrade")
        # The node is not trusted with the controller's other variables.
        plan.earlier.update({name: returning[name] for name in _SETTABLE if name in returning})
    plan.reboots = bool((driver and driver.reboot) or (mig and mig.reboot_reason))
    # The rollback of an interrupted upgrade needs idle GPUs, even if the way forward no longer does.
    everywhere = bool(
        (driver and driver.needs_idle)
        or plan.reboots
        or _MODULE_OPTIONS in returning
        or (plan.changes and coming.reload_needs_drain)
    )
    plan.drains = bool(everywhere or changing or _LAYOUT in returning)
    if plan.drains and not everywhere:
        plan.gpus = sorted({*(gpu.uuid for gpu in changing), *_departed(has, returning.get(_LAYOUT) or ())})
    return plan


def _add_driver(plan: UpgradePlan, has: NodeVersions, driver: DriverOutcome) -> None:
    if old := driver.replaces:
        plan.changes.append(f"driver {old.version} to {(driver.description or '').rpartition(', from ')[0]}")
        kind = {"version": old.version, **asdict(old.kind)}
        plan.earlier.update({PREFIX + name: value for name, value in kind.items()})
    elif driver.needs_idle or driver.version != has.driver:
        plan.changes.append(f"driver {driver.version} loaded again")
    else:
        return
    plan.earlier[_MODULE_OPTIONS] = has.module_options


def _add_layout(plan: UpgradePlan, has: NodeVersions, changing: Sequence[GpuResult]) -> None:
    plan.changes += [
        f"GPU {it.index} from {_in_words(has.layout[it.uuid])} to {it.layout}" for it in changing
    ]
    plan.earlier[_LAYOUT] = [
        {"gpus": [uuid], "enabled": it.enabled, **({"profiles": it.devices} if it.devices else {})}
        for uuid, it in has.layout.items()
    ]


def _departed(has: NodeVersions, earlier: Sequence[Mapping[str, Any]]) -> list[str]:
    """The GPUs that no longer have the layout to which an interrupted upgrade would go back."""
    was = {it["gpus"][0]: MigSpec(it["enabled"], it.get("profiles", {})) for it in earlier}
    return [uuid for uuid, now in has.layout.items() if was.get(uuid, now) != now]


def _in_words(spec: MigSpec) -> str:
    devices = ", ".join(f"{count} x {name}" for name, count in spec.devices.items())
    return devices or ("MIG on" if spec.enabled else "MIG off")
