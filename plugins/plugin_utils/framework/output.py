"""Prints what a run tells the admin as plain text, whatever format Ansible gives its results."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from ansible import constants, context
from ansible.errors import AnsibleActionFail
from ansible.utils.display import Display

from ...module_utils.base.errors import without_url_credentials
from . import run_memory
from .host_state import HostState
from .node_code import COLLECTION

_NAMES = "|".join(path.stem for path in COLLECTION.glob("playbooks/*.yml"))
_PLAYBOOK = re.compile(rf"(?<![\w./-])({_NAMES})\.yml\b")


class PlainFailure(AnsibleActionFail):
    """Fails a task so that its text is printed once. Ansible would repeat `msg` inside a line of JSON."""

    @property
    def result_contribution(self) -> Mapping[str, object]:
        return {**super().result_contribution, "msg": "See the error above."}


def is_for_people() -> bool:
    """False under a callback such as AWX's or `json`, whose readers look for an error in `msg`."""
    return constants.DEFAULT_STDOUT_CALLBACK in ("default", "ansible.builtin.default")


def for_admin(text: str) -> str:
    """The text without passwords, and with each playbook named as the user calls it."""
    return _PLAYBOOK.sub(lambda found: _as_called(found[1]), without_url_credentials(text))


def show(text: str) -> None:
    Display().display(for_admin(text))


def warn(text: str) -> None:
    Display().warning(for_admin(text))


def listed(problems: Sequence[str]) -> str:
    if len(problems) == 1:
        return problems[0]
    items = ("- " + problem.replace("\n", "\n  ") for problem in problems)
    return "\n".join([f"There are {len(problems)} problems.", *items])


def changes(host: str, check_mode: bool, summary: Sequence[str] | None = None) -> str | None:
    """The line that says what the run has changed on a host since the last such line, if anything."""
    words = HostState.of(host).summary if summary is None else summary
    if len(words) <= (told := run_memory.read("told", host) or 0):
        return None
    run_memory.write(len(words), "told", host)
    return f"{host} {'would change' if check_mode else 'changed'}: {', '.join(dict.fromkeys(words[told:]))}"


def _as_called(name: str) -> str:
    """Its path for one who works in a clone, and its name in the collection for anyone else."""
    called = [str(it) for it in context.CLIARGS.get("args") or ()]
    by_name = any(it.startswith("gpunode.k8s.") for it in called)
    places = [Path.cwd(), *(Path(it).resolve().parent for it in called if Path(it).is_file())]
    if by_name or not any(place in (COLLECTION, COLLECTION / "playbooks") for place in places):
        return f"gpunode.k8s.{name}"
    shortcut = COLLECTION / f"{name}.yml"
    return os.path.relpath(shortcut if shortcut.exists() else COLLECTION / "playbooks" / shortcut.name)
