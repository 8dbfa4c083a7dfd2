"""Reads the flags that CRI-O's unit gives it, which beat every file, and has its binary check a config."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ...base.errors import GpunodeError
from ...base.files import write_atomically
from ...base.process import last_lines, run
from ...host.unit_command import UnitCommand
from ..service import find_program

Flags = dict[str, list[str]]
"""The values of each flag, under its long name."""

_SHORT = {"c": "config", "d": "config-dir"}
_SWITCHES = ("enable-nri", "nri-disable-connections")
_WITH_VARIABLE = ("config", "config-dir", "listen", "default-runtime", "runtimes", "cdi-spec-dirs")


def parse_flags(argv: Sequence[str], environment: Mapping[str, str]) -> Flags:
    """Only those that bear on CDI, NRI, the handlers, or where the config and the socket are."""
    flags: Flags = {}
    for word, following in zip(argv, [*argv[1:], ""]):
        spelled, equals, value = word.partition("=")
        name = _SHORT.get(spelled.lstrip("-"), spelled.lstrip("-"))
        if word.startswith("-") and name in (*_SWITCHES, *_WITH_VARIABLE, "nri-listen"):
            flags.setdefault(name, []).append(value if equals else "true" if name in _SWITCHES else following)
    for name in _WITH_VARIABLE:
        if value := environment.get(f"CONTAINER_{name.upper().replace('-', '_')}", ""):
            flags.setdefault(name, [value])
    return flags


def flags_of(command: UnitCommand) -> Flags:
    # The unit may run CRI-O through another program, whose flags mean something else.
    start = next((n for n, word in enumerate(command.argv) if Path(word).name == "crio"), 0)
    return parse_flags(command.argv[start + 1 :], command.environment)


@dataclass(frozen=True)
class CrioBinary:
    path: str

    @classmethod
    def find(cls, executable: str | None) -> CrioBinary | None:
        found = find_program(executable, "crio")
        return cls(found) if found else None

    def version(self) -> str:
        output = run([self.path, "--version"]).stdout
        found = re.match(r"crio version (\S+)", output)
        if not found:
            raise GpunodeError(f"{self.path} is not CRI-O: its --version says {output.strip()!r}.")
        return found[1]

    def validate(self, texts: Mapping[str, str], flags: Flags) -> str:
        """Have CRI-O load private copies of these files, in this order. Returns their sum."""
        # A file may name a default handler that a flag defines, and the other way round.
        given = [f"--{name}={v}" for name in ("default-runtime", "runtimes") for v in flags.get(name, ())]
        with tempfile.TemporaryDirectory(prefix="gpunode-") as directory:
            copies = {f"{directory}/{number:06}.conf": path for number, path in enumerate(texts)}
            for copy, path in copies.items():
                write_atomically(Path(copy), texts[path], mode=0o600)
            done = run(
                [self.path, "--config=/dev/null", f"--config-dir={directory}", *given, "config"], check=False
            )
        if done.returncode != 0:
            reason = last_lines(done.stderr, 1)
            for copy, path in copies.items():
                reason = reason.replace(copy, path)
            raise GpunodeError(f"CRI-O rejects its config, so nothing was changed:\n{reason}")
        return done.stdout
