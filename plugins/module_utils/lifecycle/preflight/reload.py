"""Whether a play would reload systemd under containers that lose their GPUs by it.

The node tells who would lose and which units it has, and the controller compares those with the play's.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import asdict
from typing import Any

from ...base.files import read_text
from ...cdi import toolkit_unit
from ...host import systemd
from ...runtime import reload_risk


def survey() -> dict[str, Any]:
    """Empty where a reload would hurt nobody."""
    if not (exposed := reload_risk.exposed()):
        return {}
    units = {
        path.name: {"text": read_text(path), "enablement": systemd.status(path.name).enablement}
        for path in systemd.UNIT_FOLDER.glob("gpunode-*.*")
        if path.is_file()
    }
    if (drop_in := read_text(toolkit_unit.DROP_IN)) is not None:
        units[toolkit_unit.UNIT] = {"text": drop_in, "enablement": "static"}
    return {"exposed": list(map(asdict, exposed)), "units": units}


def changing_units(
    present: Mapping[str, Mapping[str, Any]],
    wanted: Mapping[str, str | None],
    removed: Collection[str],
    disabled: Collection[str],
) -> Iterator[str]:
    """The units that a play would write, enable, disable or remove. A `wanted` text of None is not known."""
    for unit, text in wanted.items():
        found = present.get(unit)
        if not found or text not in (None, found["text"]) or found["enablement"] not in ("enabled", "static"):
            yield unit
    yield from (unit for unit in removed if unit in present)
    yield from (unit for unit in disabled if present.get(unit, {}).get("enablement") == "enabled")
