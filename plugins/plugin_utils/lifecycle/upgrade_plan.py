"""One node's upgrade: from what to what, whether it drains, and the way back. Pure functions."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ...module_utils.base.errors import GpunodeError
from ...module_utils.driver.request import PREFIX
from ..settings import driver_aliases

Values = Mapping[str, Any]

# What each earlier value takes the place of.
_DRIVER = [name for name in driver_aliases.NAMES if re.search("branch|version|module_params", name)]
_MIG = ("mig_parted_config", "mig_parted_config_file", "mig_parted_selected_config")
_CONFIG = ("config_file", "config_map", "replicas", "mig_strategy", "excluded_gpus", "device_list_strategy")
_KIND = ("version", "source", "modules", "build", "module_options")
_SETTABLE = (
    *(PREFIX + it for it in _KIND),
    "container_toolkit_version",
    "mig_layout",
    "device_plugin_config",
    "release",
)


@dataclass
class Plan:
    changes: list[str] = field(default_factory=list)
    drains: bool = False
    reboots: bool = False
    gpus: list[str] | None = None
    """The UUIDs of the only GPUs that are drained. None is all of them."""
    earlier: dict[str, Any] = field(default_factory=dict)


def make(has: Values, unfinished: Values | None, trials: Mapping[str, Values]) -> Plan:
    """`trials` are the dry runs of `driver`, `toolkit`, `mig`, `reload`, `program` and `config`."""
    plan, driver, mig = Plan(), trials["driver"], trials["mig"]
    if old := driver.get("replaces"):
        plan.changes.append(
            f"driver {old['version']} to {driver['choice']['summary'].rpartition(', from ')[0]}"
        )
        plan.earlier.update({PREFIX + name: value for name, value in old.items()})
    elif driver.get("needs_idle") or driver.get("version") != has["driver"]:
        plan.changes.append(f"driver {driver.get('version')} loaded again")
    if plan.changes:
        plan.earlier[f"{PREFIX}module_options"] = has["module_options"]
    # A dry run that cannot read the repository's index knows no version.
    if (toolkit := trials["toolkit"]).get("managed") and toolkit["version"] != (has["toolkit"] or ""):
        plan.changes.append(f"toolkit {has['toolkit'] or 'none'} to {toolkit['version'] or 'one on offer'}")
        plan.earlier["container_toolkit_version"] = has["toolkit"]
    if cut := [gpu for gpu in mig.get("gpus", ()) if gpu["changed"]]:
        plan.changes += [
            f"GPU {it['index']} from {_layout(has['layout'][it['uuid']])} to {it['layout']}" for it in cut
        ]
        plan.earlier["mig_layout"] = [
            {"gpus": [uuid], **{key: value for key, value in it.items() if value != {}}}
            for uuid, it in has["layout"].items()
        ]
    if trials["program"]["release"] != has["release"]:
        plan.changes.append(f"program {has['release']} to {trials['program']['release']}")
        plan.earlier["release"] = has["release"]
    if trials["config"]["text"] != has["config"]:
        plan.changes.append("the plugin's config")
        plan.earlier["device_plugin_config"] = has["config"]
    if unfinished is not None:
        plan.changes.append("the rest of an interrupted upgrade")
        # The node is not trusted with the controller's other variables.
        plan.earlier.update({name: unfinished[name] for name in _SETTABLE if name in unfinished})
    plan.reboots = bool(driver.get("reboot") or mig.get("reboot_required"))
    # The way back of an interrupted upgrade needs idle GPUs, even if the way forward no longer does.
    returning = unfinished or {}
    everywhere = bool(
        driver.get("needs_idle")
        or plan.reboots
        or f"{PREFIX}module_options" in returning
        or (plan.changes and trials.get("reload", {}).get("needs_drain"))
    )
    plan.drains = bool(everywhere or cut or "mig_layout" in returning)
    if plan.drains and not everywhere:
        plan.gpus = sorted(
            {*(gpu["uuid"] for gpu in cut), *_departed(has, returning.get("mig_layout") or ())}
        )
    return plan


def overrides(earlier: Values) -> dict[str, Any]:
    """With None for each variable that would contradict them, or judge the node by what was to come."""
    unset = ["verify_assertions", "verify_smoke_test", "verify_cuda_image"]
    unset += _DRIVER * (f"{PREFIX}module_options" in earlier)
    unset += _MIG * ("mig_layout" in earlier)
    unset += [f"device_plugin_{name}" for name in _CONFIG] * ("device_plugin_config" in earlier)
    return {**dict.fromkeys(unset), **earlier}


def summary(plan: Plan) -> str:
    if not plan.changes:
        return "no change"
    drain = "drains" if plan.drains else "does not drain"
    if plan.gpus is not None:
        drain += " only the GPUs that change"
    return f"{'; '.join(plan.changes)}. It {drain}, and {'reboots' if plan.reboots else 'plans no reboot'}"


def check_batches(batches: Sequence[object] | None) -> None:
    if not batches or not all(
        re.fullmatch(r"[1-9][0-9]{0,8}|([1-9][0-9]?|100)%", str(size)) for size in batches
    ):
        raise GpunodeError(
            f'upgrade_batches is {batches!r}. List numbers of nodes or shares, such as [1, "25%"].'
        )


def _departed(has: Values, earlier: Sequence[Values]) -> list[str]:
    """The GPUs that no longer have the layout to which an interrupted upgrade would go back."""
    was = {it["gpus"][0]: {"enabled": it["enabled"], "profiles": it.get("profiles", {})} for it in earlier}
    return [uuid for uuid, now in has["layout"].items() if was.get(uuid, now) != now]


def _layout(gpu: Values) -> str:
    devices = ", ".join(f"{count} x {name}" for name, count in gpu["profiles"].items())
    return devices or ("MIG on" if gpu["enabled"] else "MIG off")
