"""Running Ansible against the lab, as a user would."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .client import Lab
from .layout import CHECKOUT

_BIN = Path(sys.executable).parent


@dataclass(frozen=True)
class Outcome:
    code: int
    output: str

    @property
    def text(self) -> str:
        """The output on one line, as Ansible folds long messages."""
        return " ".join(self.output.split())

    @property
    def changed(self) -> dict[str, int]:
        """The recap's count for each host."""
        return {host: int(n) for host, n in re.findall(r"^(\S+) +: ok=\d+ +changed=(\d+)", self.output, re.M)}

    def row(self, node: str) -> str:
        """A node's line of the verification table."""
        (line,) = re.findall(rf"^({node}(?: \(\S+\))?  +[^ :].*)$", self.output, re.M)
        return " ".join(line.split())


def unlocked(folder: Path, python: str | Path = sys.executable) -> dict[str, str]:
    """Variables for a play on this machine's scratch files, which must not take this machine's node lock."""
    wrapper = folder / "unlocked-python"
    start = f'exec {shlex.quote(str(python))} "$@"'
    if os.geteuid() == 0:  # No other user takes it.
        start = f'exec unshare --mount sh -c {shlex.quote(f"mount -t tmpfs run /run && {start}")} sh "$@"'
    wrapper.write_text(f"#!/bin/sh\n{start}\n")
    wrapper.chmod(0o755)
    return {"ansible_python_interpreter": str(wrapper)}


def _environment() -> dict[str, str]:
    """With none of the settings that Molecule or make exported."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("ANSIBLE_")}
    return {
        **inherited,
        "ANSIBLE_NOCOLOR": "1",
        "ANSIBLE_ACTION_PLUGINS": str(Path(__file__).with_name("action_plugins")),
        "ANSIBLE_COLLECTIONS_PATH": str(CHECKOUT / "collections"),
    }


def ansible(
    program: str, *arguments: str, cwd: Path = CHECKOUT, env: Mapping[str, str] | None = None
) -> Outcome:
    """Run one of Ansible's programs."""
    done = subprocess.run(
        [_BIN / program, *arguments],
        cwd=cwd,
        env={**_environment(), **(env or {})},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=1200,
        check=False,
    )
    return Outcome(done.returncode, done.stdout)


class Player:
    def __init__(self, lab: Lab, **defaults: Any) -> None:
        self._defaults = defaults
        self._inventories = ["-i", str(lab.inventory), "-i", str(lab.spare_inventory)]

    def arguments(self, hosts: str, values: Mapping[str, Any]) -> list[str]:
        return [*self._inventories, "--limit", hosts, "-e", json.dumps({**self._defaults, **values})]

    def start(
        self, playbook: str, hosts: str, values: Mapping[str, Any], **env: str
    ) -> subprocess.Popen[str]:
        """Start a playbook in a process group of its own."""
        return subprocess.Popen(
            [str(_BIN / "ansible-playbook"), playbook, *self.arguments(hosts, values)],
            cwd=CHECKOUT,
            env={**_environment(), **env},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )

    def kill(self, playbook: str, hosts: str, task: str, **values: Any) -> None:
        """Run a playbook until a task with that text begins, and kill it there."""
        with self.start(playbook, hosts, values) as process:
            if not any(task in line for line in process.stdout or ()):
                raise AssertionError(f"{playbook} ended without the task {task!r}.")
            os.killpg(process.pid, signal.SIGKILL)

    def playbook(self, playbook: str, hosts: str, *flags: str, fails: bool = False, **values: Any) -> Outcome:
        """Raises, with the whole output, unless the run succeeds or fails as `fails` says."""
        outcome = ansible("ansible-playbook", playbook, *self.arguments(hosts, values), *flags)
        if (outcome.code != 0) != fails:
            raise AssertionError(f"ansible-playbook exited with {outcome.code}:\n{outcome.output}")
        return outcome

    def tasks(
        self, tasks: Sequence[Any], hosts: str, *flags: str, fails: bool = False, **values: Any
    ) -> Outcome:
        with tempfile.NamedTemporaryFile("w", suffix=".yml") as file:
            json.dump([{"hosts": "all", "become": True, "gather_facts": False, "tasks": tasks}], file)
            file.flush()
            return self.playbook(file.name, hosts, *flags, fails=fails, **values)

    def role(self, role: str, hosts: str, *flags: str, fails: bool = False, **values: Any) -> Outcome:
        task = {"ansible.builtin.import_role": {"name": f"gpunode.k8s.{role}"}}
        return self.tasks([task], hosts, *flags, fails=fails, **values)
