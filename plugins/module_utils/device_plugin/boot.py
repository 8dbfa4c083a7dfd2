"""The units that have a device plugin ready before the kubelet admits its pods at boot."""

from __future__ import annotations

from ..base.components import BOOT_PLUGIN_UNIT, PLUGIN_READY_UNIT
from ..host import systemd
from ..host.changes import Changes


def ensure(changes: Changes, ready_unit: str, boot_plugin_unit: str | None) -> None:
    """Install the wait and, for a plugin in a pod, the plugin that serves until that pod can."""
    if boot_plugin_unit:
        systemd.ensure_unit(changes, BOOT_PLUGIN_UNIT, boot_plugin_unit, [], triggered=True)
    else:
        systemd.remove_unit(changes, BOOT_PLUGIN_UNIT)
    systemd.ensure_unit(changes, PLUGIN_READY_UNIT, ready_unit, [])


def remove(changes: Changes) -> None:
    for unit in (PLUGIN_READY_UNIT, BOOT_PLUGIN_UNIT):
        systemd.remove_unit(changes, unit)
