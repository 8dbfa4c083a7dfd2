"""The restrictions of the plugin's unit, from the role's own template."""

from __future__ import annotations

import re
from pathlib import Path

from unit.device_plugin.hosts import facts_of

from ansible_collections.gpunode.k8s.plugins.module_utils.base.components import PLUGIN_UNIT
from ansible_collections.gpunode.k8s.plugins.plugin_utils.framework import units
from ansible_collections.gpunode.k8s.plugins.plugin_utils.settings.sandbox import unit_sandbox

# These start the plugin, or make and open the machine's own directories for it. All else restricts it.
_NO_RESTRICTION = re.compile(
    r"(Type|Environment|Exec\w+|Watchdog\w+|Restart\w*|\w+Directory\w*|Bind\w+|ReadWritePaths|Nice|CPUWeight)="
)


def restrictions(environment: dict[str, str]) -> list[str]:
    """The lines of [Service] that restrict a plugin which has these variables."""
    text = units.render(PLUGIN_UNIT, in_pod=False, environment=environment, sandbox=unit_sandbox(facts_of()))
    lines = re.findall(r"^\w+=.*", text.partition("[Service]")[2].partition("\n[")[0], re.M)
    return [line for line in lines if not _NO_RESTRICTION.match(line) and _has_target(line)]


def _has_target(line: str) -> bool:
    """systemd would make a missing directory to mount on. There is nothing in it to hide."""
    key, _, value = line.partition("=")
    return key != "TemporaryFileSystem" or all(Path(it.partition(":")[0]).is_dir() for it in value.split())
