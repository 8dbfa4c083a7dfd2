"""Finds a file that a variable or an option names on the controller."""

from __future__ import annotations

from pathlib import Path

from ansible.errors import AnsibleFileNotFound

from ...module_utils.base.errors import GpunodeError
from ...module_utils.plugin_config import document
from ..framework.action import ControllerAction
from .plugin_config import Source


def read(action: ControllerAction, variable: str, name: str) -> Source:
    path = find(action, variable, name)
    return Source(str(path), document.read(path))


def find(action: ControllerAction, variable: str, name: str) -> Path:
    # The collection's own playbooks lie where no user keeps files, so the inventory comes first.
    path = Path(action.task_vars.get("inventory_dir") or "", Path(name).expanduser())
    if not path.exists():
        try:
            path = Path(action._find_needle("files", name))
        except AnsibleFileNotFound as error:
            raise GpunodeError(
                f"{variable} names {name}, which the controller does not have. Give an "
                "absolute path, or one from the folder of the inventory or the playbook."
            ) from error
    return path
