"""What a node has now, and its note of what an upgrade goes back to."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from ..base import stored
from ..base.errors import GpunodeError
from ..base.files import read_text, write_atomically
from ..base.paths import PLUGIN_CONFIG, PROGRAM_HOME, STATE_FILE
from ..driver import modprobe, modules
from ..gpu.nvml import read_inventory
from ..host import release
from ..host.system import read_system
from ..packages import managers

FILE = STATE_FILE.with_name("upgrade.json")


def present() -> dict[str, Any]:
    toolkit = managers.for_system(read_system()).installed().get("nvidia-container-toolkit")
    loaded, layout = modules.loaded(), {}
    # After a killed driver change, NVML may not answer.
    with suppress(GpunodeError):
        layout = {
            gpu.uuid: {
                "enabled": gpu.mig_mode == "enabled",
                "profiles": Counter(it.profile for it in gpu.mig_devices),
            }
            for gpu in read_inventory().gpus
            if gpu.mig_mode
        }
    return {
        "driver": loaded and loaded.version,
        "module_options": modprobe.read_options(read_text(modprobe.OPTIONS) or ""),
        "toolkit": toolkit and toolkit.upstream,
        "release": release.current(PROGRAM_HOME),
        "config": read_text(PLUGIN_CONFIG),
        "layout": layout,
    }


def is_unfinished() -> bool:
    return FILE.exists()


def unfinished() -> dict[str, Any] | None:
    fix = "Restore it, or remove it: an upgrade then goes back only to what the node has now."
    return stored.read(FILE, lambda it: dict(it["earlier"]), fix)


def begin(earlier: Mapping[str, Any]) -> None:
    write_atomically(FILE, stored.render({"earlier": earlier}))
