"""What preflight reads on a GPU node besides its facts."""

from __future__ import annotations

from dataclasses import dataclass

from ...host import reload_risk
from ...maintenance import conflicts
from ..facts import Facts
from . import nri_takeover, storage, stored_files


@dataclass(frozen=True)
class Survey:
    """Lists of problems, each with its fix. Which of them count depends on what the play is going to do."""

    stored_files: list[str]
    storage: storage.Obstacles
    operator: list[str]
    other_plugins: list[str]
    annotated_pods: list[str]
    exposed: list[reload_risk.Exposed]
    """The containers that a reload of systemd would cut off from their GPUs."""


def survey(facts: Facts) -> Survey:
    socket = facts.runtime.socket if facts.runtime and facts.runtime.running else None
    return Survey(
        stored_files=list(stored_files.problems()),
        storage=storage.survey(facts),
        operator=conflicts.operator(),
        other_plugins=conflicts.plugins(),
        annotated_pods=nri_takeover.problems(socket) if socket and facts.nri_installed else [],
        exposed=reload_risk.exposed(),
    )
