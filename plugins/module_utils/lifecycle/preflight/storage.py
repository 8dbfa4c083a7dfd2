"""Whether the file systems can take our program, our units and the runtime's config.

The node tells what would fail, and the controller picks what this play is going to do.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from ...base import paths
from ...base.errors import GpunodeError
from ...base.files import read_text
from ...host import space, state
from ...host.space import MIB
from ...host.systemd import UNIT_FOLDER
from ...mig import traces
from ...nri import install
from ..facts import Facts

_RELEASE = 64 * MIB
_STATE = (paths.STATE_FILE.parent, MIB)
_WITH_UNITS = {"cdi", "device_plugin"}
_WITH_PROGRAM = {*_WITH_UNITS, "node_tools", "mig", "nri_plugin", "node_labels"}


def survey(facts: Facts) -> dict[str, Any]:
    """Empty where nothing would fail."""
    link = [] if paths.PROGRAM_LINK.is_symlink() else [(paths.PROGRAM_LINK.parent, 0)]
    units = [(UNIT_FOLDER, MIB), (paths.PLUGIN_CONFIG.parent, MIB), (paths.GENERATED_SPECS, MIB), _STATE]
    config = facts.runtime and facts.runtime.config
    runtime = [(Path(config).parent, MIB)] if config else []
    obstacles = {
        "running": space.problems("gpunode", [], [paths.PROGRAM_HOME]),
        "program": space.problems("gpunode", [(paths.PROGRAM_HOME, _RELEASE), *link, _STATE]),
        "units": space.problems("the play", [*units, *space.SYSTEMD_RELOAD]),
        "runtime": space.problems("the runtime's restart", [*runtime, _STATE, (Path("/run"), MIB)]),
    }
    if not any(obstacles.values()):
        return {}
    recorded = [role for role, record in state.load(paths.STATE_FILE).items() if record.files]
    configs = {"plugin_config": read_text(paths.PLUGIN_CONFIG), "nri_flags": read_text(install.FLAGS_FILE)}
    return {**obstacles, **configs, "recorded_roles": recorded}


def problems(
    found: Mapping[str, Any],
    roles: Collection[str],
    *,
    new_release: bool,
    plugin_config: str | None,
    restarts_runtime: bool,
    mig_gpus: Sequence[Mapping[str, Any]],
    nri_namespaces: install.Namespaces | None,
) -> list[str]:
    """Those of a `survey` that would stop these roles.

    `plugin_config` is the text that they would write, and `mig_gpus` the result of the MIG role's dry run.
    `nri_namespaces` is None where NRI is off.
    """
    with_units = _WITH_UNITS.intersection(roles)
    if mig_gpus:
        with_units.add(traces.ROLE)
    if nri_namespaces and "nri_plugin" in roles:
        with_units.add("nri_plugin")
    runs_program = bool(_WITH_PROGRAM.intersection(roles))
    new_config = (
        plugin_config not in (None, found["plugin_config"])
        or any(gpu["changed"] for gpu in mig_gpus)
        or ("nri_plugin" in roles and _nri_differs(found["nri_flags"], nri_namespaces))
    )
    due = {
        "running": runs_program,
        "program": runs_program and new_release,
        "units": new_config or (with_units and new_release) or with_units - set(found["recorded_roles"]),
        "runtime": restarts_runtime,
    }
    return [problem for step in due if due[step] for problem in found[step]]


def _nri_differs(written: str | None, wanted: install.Namespaces | None) -> bool:
    if written is None or wanted is None:
        return (written is None) != (wanted is None)
    try:
        return not written.endswith(f' {" ".join(wanted.flags())}"\n')
    except GpunodeError:
        # The role refuses such a name before it writes anything.
        return False
