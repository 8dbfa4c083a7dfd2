"""SSH to the nodes, with the lab's own keys and none of the user's settings."""

import subprocess
from pathlib import Path

from .layout import EVERY_MACHINE, RUN, Machine
from .shell import capture, run, write_private

_FOLDER = RUN / "ssh"
CONFIG = _FOLDER / "config"
USER_KEY = _FOLDER / "user"
CONTROL_PATH = f"{_FOLDER}/%h-%r.socket"

_SETTINGS = f"""\
BatchMode yes
ConnectTimeout 10
ControlMaster auto
ControlPath {CONTROL_PATH}
ControlPersist 60
IdentitiesOnly yes
IdentityAgent none
IdentityFile {USER_KEY}
KexAlgorithms curve25519-sha256
LogLevel ERROR
ServerAliveInterval 10
StrictHostKeyChecking yes
UserKnownHostsFile {_FOLDER}/known_hosts
"""


def host_key(machine: Machine) -> Path:
    return _FOLDER / f"host-{machine.name}"


def public(key: Path) -> str:
    return key.with_suffix(".pub").read_text()


def create_keys() -> None:
    write_private(CONFIG, _SETTINGS)
    for key in (USER_KEY, *map(host_key, EVERY_MACHINE)):
        run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "lab", "-f", str(key)])
    known = "".join(f"{machine.address} {public(host_key(machine))}" for machine in EVERY_MACHINE)
    write_private(_FOLDER / "known_hosts", known)


def argv(machine: Machine) -> list[str]:
    return ["ssh", "-F", str(CONFIG), f"root@{machine.address}"]


def execute(
    machine: Machine, command: str, *, stdin: str | None = None, check: bool = True
) -> subprocess.CompletedProcess[str]:
    what = f"`{command}` on {machine.name}"
    return capture([*argv(machine), "--", command], what=what, stdin=stdin, check=check)


def disconnect(machine: Machine) -> None:
    """Close the shared connections, Ansible's too, which would hang once the node has lost power."""
    for shared in _FOLDER.glob(f"{machine.address}-*.socket"):
        run(["ssh", "-F", "none", "-S", str(shared), "-O", "exit", machine.address], check=False)
