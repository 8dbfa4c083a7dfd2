"""The units that keep a node's device nodes and CDI specs right, and taking the specs' ones away."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from ..base import paths
from ..base.components import CDI_REFRESH_UNIT, CDI_TRIGGER_UNIT, CDI_UNIT, DEVICES_UNIT
from ..base.entry import Result
from ..base.errors import GpunodeError
from ..base.files import read_text
from ..base.paths import GENERATED_SPECS
from ..base.process import run
from ..host import systemd
from ..host.changes import Changes
from . import settings, spec_files, toolkit_unit
from .result import write_specs
from .spec_lock import turn

ROLE = "cdi"


def in_place(changes: Changes) -> bool:
    """Whether the node has anything of ours that CDI needs and the legacy stack does not."""
    return bool(set(changes.record.files) - {str(systemd.UNIT_FOLDER / DEVICES_UNIT)})


def ensure(changes: Changes, enabled: bool, generator: str, units: Mapping[str, str], release: str) -> Result:
    """With CDI off, specs that are there are kept up: pods may need them until `remove`."""
    specs = None
    if (enabled or in_place(changes)) and read_text(toolkit_unit.DROP_IN) != units[toolkit_unit.UNIT]:
        systemd.plan_reload(changes)
    if enabled or in_place(changes):
        specs = _ensure_specs(changes, generator)
        if changes.write(toolkit_unit.DROP_IN, units[toolkit_unit.UNIT]):
            systemd.reload(changes)
    systemd.ensure_unit(changes, DEVICES_UNIT, units[DEVICES_UNIT], [release])
    if specs is None:
        return changes.result(generator=None)
    # The drop-in counts as part of this unit, so that a run that was killed before the reload is finished.
    systemd.ensure_unit(
        changes, CDI_UNIT, units[CDI_UNIT], [units[toolkit_unit.UNIT]], overridden=[toolkit_unit.UNIT]
    )
    systemd.ensure_unit(changes, CDI_REFRESH_UNIT, units[CDI_REFRESH_UNIT], [], triggered=True)
    systemd.ensure_unit(changes, CDI_TRIGGER_UNIT, units[CDI_TRIGGER_UNIT], [])
    result = changes.result()
    return {
        **specs,
        "changed": specs["changed"] or result["changed"],
        "diff": [*specs["diff"], *result["diff"]],
    }


def _ensure_specs(changes: Changes, generator: str) -> Result:
    # The choice comes first, or a refresh just now would put the other generator's specs back.
    changes.write(paths.CDI_SETTINGS, settings.text_of(generator))
    try:
        specs = write_specs(GENERATED_SPECS, generator, changes.check_mode, redirected=True)
    except GpunodeError:
        changes.undo_writes()
        raise
    # The class files too, which come and go with the plugin's config between two runs.
    specs["changed"] |= changes.own("files", specs["files"] + specs["class_files"])
    return specs


def remove(changes: Changes) -> None:
    """The writers go first. The settings go last, so that the next run finishes one that was killed."""
    systemd.plan_reload(changes)
    changes.remove(toolkit_unit.DROP_IN)
    for unit in (CDI_TRIGGER_UNIT, CDI_REFRESH_UNIT, CDI_UNIT):
        systemd.remove_unit(changes, unit)
    if changes.check_mode:
        _remove_specs(changes)
    else:
        with turn():
            _remove_specs(changes)
        _return_toolkit_unit(changes)
    changes.remove(paths.CDI_SETTINGS)


def _remove_specs(changes: Changes) -> None:
    for file in spec_files.plan_removals((), GENERATED_SPECS):
        changes.remove(file.path)
    for path in [Path(name) for name in changes.record.files if Path(name).parent == GENERATED_SPECS]:
        changes.disown(path)


def _return_toolkit_unit(changes: Changes) -> None:
    folder = toolkit_unit.DROP_IN.parent
    if folder.is_dir() and not any(folder.iterdir()):
        folder.rmdir()
    systemd.reload(changes)
    if systemd.status(toolkit_unit.UNIT).enablement == "enabled":
        # Docker and Podman may use its nvidia.yaml, which it would otherwise write only at the next boot.
        run(["systemctl", "start", "--no-block", toolkit_unit.UNIT], check=False)
