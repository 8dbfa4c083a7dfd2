"""The generator's work as a module's result."""

from __future__ import annotations

from pathlib import Path

from ..base.entry import Result
from ..base.prerequisites import MissingPrerequisiteError
from ..base.report import diff_entry
from ..plugin_config.load import installed_config
from .generator import Outcome, generate
from .names import EXTRA_FILE_NAMES


def write_specs(folder: Path, generator: str | None, check_mode: bool, *, redirected: bool = False) -> Result:
    try:
        outcome = generate(
            folder, installed_config, generator=generator, redirected=redirected, dry_run=check_mode
        )
    except MissingPrerequisiteError as error:
        if not check_mode:
            raise
        message = f"The specs would be written once all that they need is there. {error}"
        return {**_result(Outcome(), folder), "changed": True, "generator": None, "msg": message}
    return _result(outcome, folder)


def _result(outcome: Outcome, folder: Path) -> Result:
    changes = [(str(file.path), file.before or "", file.after or "") for file in outcome.files]
    changes.append(("device nodes and links", "", "".join(f"{path}\n" for path in outcome.created)))
    return {
        "changed": outcome.changed,
        "generator": outcome.generator,
        "files": [str(file.path) for file in outcome.files if file.after is not None],
        "class_files": [str(folder / name) for name in EXTRA_FILE_NAMES.values()],
        "foreign": {file.kind: str(file.foreign) for file in outcome.files if file.foreign},
        "created": outcome.created,
        "warnings": outcome.warnings,
        "diff": [diff_entry(name, before, after) for name, before, after in changes if before != after],
    }
