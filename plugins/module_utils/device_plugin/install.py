"""Giving the device plugin its config and its unit: checked first, and taken back if it refuses."""

from __future__ import annotations

import json
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from ..base.components import PLUGIN_UNIT
from ..base.errors import GpunodeError
from ..base.files import read_text, write_atomically
from ..base.paths import PLUGIN_CONFIG, PLUGIN_STATE, PROGRAM_HOME, PROGRAM_LINK
from ..base.prerequisites import MissingPrerequisiteError
from ..base.process import last_lines, run
from ..gpu.nvml import read_inventory
from ..host import release, systemd
from ..host.changes import Changes
from ..kubelet import plugin_status
from ..plugin_config.load import from_text
from . import delivery

PREVIOUS_CONFIG = Path(f"{PLUGIN_CONFIG}.previous")
# In the node's record, in place of a digest. It keeps the unit off while the label cannot be read.
_OFF = "off"
_CONFIRM_SECONDS = 20
_POLL_SECONDS = 0.3


def can_check(wanted_release: str | None) -> bool:
    """False in a dry run whose earlier roles would have brought the program or the driver."""
    if not wanted_release or release.current(PROGRAM_HOME) != wanted_release:
        return False
    try:
        read_inventory()
    except MissingPrerequisiteError:
        return False
    return True


def check_config(text: str, origin: str) -> list[str]:
    """Returns the program's notices about settings that have no effect on this node."""
    with tempfile.TemporaryDirectory() as scratch:
        candidate = Path(scratch, PLUGIN_CONFIG.name)
        write_atomically(candidate, text)
        done = run([str(PROGRAM_LINK), "config", "check", "--json", str(candidate)], check=False)
    try:
        answer = json.loads(done.stdout)
    except ValueError as error:
        raise GpunodeError(
            "`gpunode config check` gave no answer. Apply the role gpunode.k8s.node_tools, which delivers "
            f"the matching program.\n{last_lines(done.stderr)}"
        ) from error
    if not answer["ok"]:
        reason = "\n".join(answer["errors"]).replace(str(candidate), origin)
        raise GpunodeError(f"The plugin's config does not pass on this node, so nothing changed. {reason}")
    for reason in delivery.missing_dev_root(from_text(text, origin)):
        raise GpunodeError(f"{origin}: {reason}")
    return [notice.replace(str(candidate), origin) for notice in answer["notices"]]


def ensure(changes: Changes, config: str, unit: str, restart_on: Sequence[str], deploy: bool | None) -> bool:
    """Returns whether the plugin is to run. `deploy` is None where the cluster could not be asked."""
    before = systemd.status(PLUGIN_UNIT)
    last_start = changes.record.started.get(PLUGIN_UNIT)
    stopped = before.exists and before.state == "inactive" and last_start is not None
    runs = deploy if deploy is not None else before.active or not (last_start == _OFF or stopped)
    if deploy is False:
        turn_off(changes, before)
    replaced = write_config(changes, config)
    if not runs:
        return False
    try:
        changes.own("files", [str(PLUGIN_STATE)])
        systemd.ensure_unit(changes, PLUGIN_UNIT, unit, restart_on)
        # A plugin that has just started has read the file. One that refuses it does not start.
        restarted = not before.active or changes.record.started.get(PLUGIN_UNIT) != last_start
        if replaced and not restarted and not changes.check_mode:
            _confirm(config)
    except GpunodeError:
        changes.undo_writes()
        raise
    return True


def write_config(changes: Changes, config: str) -> bool:
    """Returns whether it differed. A plugin in a pod has its own copy. The CDI specs and NRI read this."""
    earlier = read_text(PLUGIN_CONFIG)
    if earlier not in (None, config):
        changes.write(PREVIOUS_CONFIG, earlier or "", summary="(the config until now)")
    return changes.write(PLUGIN_CONFIG, config)


def turn_off(changes: Changes, found: systemd.UnitStatus) -> None:
    if changes.record.started.get(PLUGIN_UNIT) != _OFF:
        changes.record.started[PLUGIN_UNIT] = _OFF
        changes.save()
    if found.exists and (found.state not in ("inactive", "failed") or found.enablement == "enabled"):
        changes.note(PLUGIN_UNIT, f"{found.state}, {found.enablement}", "inactive, disabled")
        if found.enablement == "enabled":
            systemd.disable(changes, PLUGIN_UNIT, now=True)
        elif not changes.check_mode:
            run(["systemctl", "stop", PLUGIN_UNIT], timeout=120)


def _confirm(config: str) -> None:
    """Wait until the running plugin, which watches the file, says that it uses this text."""
    deadline = time.monotonic() + _CONFIRM_SECONDS
    while True:
        status = plugin_status.read()
        if status.runs_with(config) and not status.config_error:
            return
        # An error need not be about this text: it may be left from the file before.
        if time.monotonic() >= deadline:
            reason = status.config_error or f"Its journal ends with:\n{systemd.journal(PLUGIN_UNIT)}"
            raise GpunodeError(
                f"The running plugin did not take the new config, so the old one is back. {reason}"
            )
        time.sleep(_POLL_SECONDS)
