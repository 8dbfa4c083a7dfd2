"""Turns a declared MIG layout, in our form or in nvidia-mig-parted's, into rules for the node."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Callable

from ...module_utils.base.errors import GpunodeError
from ...module_utils.gpu.nvml import mig_profiles
from ...module_utils.mig.layout import BALANCED, MigRule, MigSpec
from ...module_utils.plugin_config.values import shown
from . import mig_entries
from .plugin_config import Source

_STOCK = "all-disabled, all-enabled, all-balanced or all-PROFILE, such as all-1g.10gb"


@dataclass(frozen=True)
class Names:
    """What the user calls each input."""

    layout: str = "layout"
    config: str = "config"
    config_file: str = "config_file"
    selected: str = "selected_config"
    stop_units: str = "stop_units"


OPTIONS = Names()
VARIABLES = Names(
    "mig_layout",
    "mig_parted_config",
    "mig_parted_config_file",
    "mig_parted_selected_config",
    "mig_stop_units",
)


def check(values: Mapping[str, Any], names: Names = VARIABLES) -> None:
    """All that needs no file."""
    stop_units(values, names)
    _refuse_two(values, names)
    if not values[names.config_file]:
        rules(values, None, names)


def declared(
    values: Mapping[str, Any], read: Callable[[str, str], Source], names: Names = VARIABLES
) -> list[MigRule]:
    """The rules, also from a file. `read` takes the input's name and the path."""
    _refuse_two(values, names)
    path = values[names.config_file]
    return rules(values, read(names.config_file, path) if path else None, names)


def rules(values: Mapping[str, Any], file: Source | None, names: Names = VARIABLES) -> list[MigRule]:
    """Empty where nothing is declared."""
    layout, config, selected = values[names.layout], values[names.config], values[names.selected]
    if file or _given(config):
        return _selected(file or _source(names.config, config), selected, names)
    if isinstance(layout, str) and layout:
        return [_stock(layout, names.layout)]
    if _given(layout):
        return mig_entries.own_layout(_source(names.layout, layout))
    return [_stock(selected, names.selected)] if selected else []


def stop_units(values: Mapping[str, Any], names: Names = VARIABLES) -> list[str]:
    """Nothing that passes here needs quotes in a unit file."""
    units = [str(unit) for unit in values[names.stop_units] or ()]
    for unit in units:
        if not re.fullmatch(r"\w[\w:.@-]*", unit, re.A):
            raise GpunodeError(f"{names.stop_units} has {shown(unit)}. List systemd services by name.")
    return units


def _given(value: Any) -> bool:
    return value not in (None, "", [], {})


def _refuse_two(values: Mapping[str, Any], names: Names) -> None:
    for pair in ((names.config, names.config_file), *((names.layout, it) for it in _parted(names))):
        if all(_given(values[name]) for name in pair):
            raise GpunodeError(f"{pair[0]} and {pair[1]} both declare the MIG layout. Remove one of the two.")


def _parted(names: Names) -> Sequence[str]:
    return names.config, names.config_file, names.selected


def _source(name: str, value: Any) -> Source:
    if isinstance(value, str):
        return Source(name, value)
    return Source(name, json.dumps(value, default=str), has_lines=False)


def _selected(source: Source, selected: str | None, names: Names) -> list[MigRule]:
    configs = mig_entries.parted_configs(source)
    if not selected and len(configs) == 1:
        (selected,) = configs
    if selected not in configs:
        lacks = f"has no config {shown(selected)}" if selected else "has several configs"
        raise GpunodeError(f"{source.name} {lacks}. Set {names.selected} to one of {', '.join(configs)}.")
    return configs[selected]


def _stock(name: str, origin: str) -> MigRule:
    if name in ("all-disabled", "all-enabled"):
        return MigRule(MigSpec(name == "all-enabled"))
    # A stock name has a dot for the plus sign.
    kind = name.removeprefix("all-").replace("gb.", "gb+", 1)
    profile = mig_profiles.parse(kind)
    is_stock = kind == BALANCED or (profile and profile.compute_slices == profile.gpu_slices)
    if not (name.startswith("all-") and is_stock):
        raise GpunodeError(f"{origin} is {shown(name)}, which is no stock layout. Those are {_STOCK}.")
    return MigRule(MigSpec(True, stock=str(profile or kind)))
