"""MicroK8s's containerd, whose config is made from a template at each start."""

from __future__ import annotations

import posixpath
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ...module_utils.base.errors import GpunodeError
from ...module_utils.runtime.containerd.snapshot import Snapshot
from ...module_utils.runtime.distributions.microk8s import HOME, MANIFEST, manifest_value
from ..framework.task import Task
from .containerd import planner
from .containerd.backend import carry_out, for_planner, observed
from .containerd.effective import RUNC_SHIM, Config
from .containerd.loader import load
from .containerd.release import Release
from .containerd.remote import Remote, Survey
from .contract import Outcome, Wanted
from .toml_document import Table

TEMPLATE = f"{HOME}/current/args/containerd-template.toml"
_GENERATED = f"{HOME}/current/args/containerd.toml"
_OPTIONS_FILES = (f"{HOME}/current/args/containerd", f"{HOME}/current/args/containerd-env")
# Without cgroup v2, MicroK8s gives runc an older shim. It always ships this one too.
_PLACEHOLDERS = {"${RUNTIME}": "runc", "${RUNTIME_TYPE}": RUNC_SHIM}


def _filled(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _filled(inner) for name, inner in value.items()}
    return _PLACEHOLDERS.get(value, value) if isinstance(value, str) else value


class Template(Config):
    """The placeholders stand inside strings, so the template is edited as the TOML that it is."""

    def cri_table(self) -> Table:
        return dict(_filled(super().cri_table()))


def config_of(snapshot: Snapshot, release: Release) -> Template:
    if snapshot.texts[TEMPLATE] is None:
        raise GpunodeError(
            f"{TEMPLATE} is missing, so MicroK8s cannot start containerd. Restore it, or copy the one in "
            f"{MANIFEST.parents[1]}/default-args."
        )
    return Template(load(replace(snapshot, root=TEMPLATE), release), release)


def ensure(task: Task, runtime: Mapping[str, Any], wanted: Wanted) -> Outcome:
    remote, survey = _survey(task, runtime)
    if manifest_value(survey.snapshot.texts[str(MANIFEST)] or "", "confinement") == "strict":
        raise GpunodeError(
            "This MicroK8s is strictly confined, so its containerd reaches neither the driver nor the CDI "
            "specs. Install it with `snap install microk8s --classic`."
        )
    if survey.release < (1, 7) and (wanted.cdi or wanted.nri):
        raise GpunodeError(
            f"CDI needs containerd 1.7 or later, and this MicroK8s has {survey.version}. Refresh it to the "
            "newest release of the channel 1.30 or a later one, or set gpunode_cdi_enabled: false."
        )
    goal = for_planner(wanted)
    return carry_out(remote, survey, planner.plan_for(survey.config, goal), goal)


def observe(task: Task, runtime: Mapping[str, Any]) -> Outcome:
    return observed(_survey(task, runtime)[1])


def _survey(task: Task, runtime: Mapping[str, Any]) -> tuple[Remote, Survey]:
    """The survey's config is the template's."""
    if posixpath.normpath(runtime["config"]) != _GENERATED:
        raise GpunodeError(
            f"MicroK8s's containerd reads {runtime['config']}, which is not made from its template. Set "
            f"--config in {HOME}/current/args/containerd back to ${{SNAP_DATA}}/args/containerd.toml."
        )
    # While the daemon is down, what was generated for it may be stale or broken.
    path = _GENERATED if runtime["running"] else TEMPLATE
    remote = Remote(task, path, runtime["executable"], runtime["unit"], runtime["socket"], source=TEMPLATE)
    remote = replace(remote, options_files=_OPTIONS_FILES)
    survey = remote.survey([TEMPLATE, str(MANIFEST)])
    return remote, replace(survey, config=config_of(survey.snapshot, survey.release))
