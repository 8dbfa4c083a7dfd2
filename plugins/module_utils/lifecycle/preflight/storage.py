"""Whether the file systems can take our program, our units and the runtime's config."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from ...base import paths
from ...host import space
from ...host.space import MIB
from ...host.systemd import UNIT_DIRECTORY
from ..facts import Facts

_RELEASE = 64 * MIB
_STATE = (paths.STATE_FILE.parent, MIB)


@dataclass(frozen=True)
class Obstacles:
    """Why each kind of step would fail."""

    running_program: list[str]
    new_program: list[str]
    units: list[str]
    runtime_config: list[str]


def survey(facts: Facts) -> Obstacles:
    link = [] if paths.PROGRAM_LINK.is_symlink() else [(paths.PROGRAM_LINK.parent, 0)]
    units = [(UNIT_DIRECTORY, MIB), (paths.PLUGIN_CONFIG.parent, MIB), (paths.GENERATED_SPECS, MIB), _STATE]
    config = facts.runtime and facts.runtime.config
    runtime = [(Path(config).parent, MIB)] if config else []
    return Obstacles(
        running_program=space.problems("gpunode", [], [paths.PROGRAM_HOME]),
        new_program=space.problems("gpunode", [(paths.PROGRAM_HOME, _RELEASE), *link, _STATE]),
        units=space.problems("the play", [*units, *space.SYSTEMD_RELOAD]),
        runtime_config=space.problems("the runtime's restart", [*runtime, _STATE, (Path("/run"), MIB)]),
    )
