"""Renders the roles' templates of systemd units from explicit values."""

from __future__ import annotations

import json
import shlex
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

# Not node_code's: `make test-gpu` renders a unit on a machine without Ansible.
_ROLES = Path(__file__).resolve().parents[3] / "roles"


def _literal(text: object) -> str:
    """Keep systemd from reading a specifier or a variable in it."""
    return str(text).replace("%", "%%").replace("$", "$$")


_ENVIRONMENT = Environment(
    loader=FileSystemLoader(sorted(_ROLES.glob("*/templates"))),
    undefined=StrictUndefined,
    trim_blocks=True,
    keep_trailing_newline=True,
)
_ENVIRONMENT.filters.update(literal=_literal, quote=shlex.quote, to_json=json.dumps)
# Compiled at import, and so once in a run: see run_memory.
_TEMPLATES = {name: _ENVIRONMENT.get_template(name) for name in _ENVIRONMENT.list_templates(["j2"])}

# systemd passes over those that a node lacks.
_DISTRIBUTIONS = (
    "k3s.service",
    "k3s-agent.service",
    "rke2-server.service",
    "rke2-agent.service",
    "k0sworker.service",
    "k0scontroller.service",
)
RUNTIME_UNITS = (
    "containerd.service",
    "crio.service",
    *_DISTRIBUTIONS,
    "snap.microk8s.daemon-containerd.service",
)
KUBELET_UNITS = ("kubelet.service", *_DISTRIBUTIONS, "snap.microk8s.daemon-kubelite.service")


def render(name: str, /, **values: object) -> str:
    """The text of a unit or a drop-in, from the template `name`.j2 of any role."""
    return _TEMPLATES[f"{name}.j2"].render(values)
