"""The command line and environment with which systemd would start a service."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ..base.files import read_text
from . import systemd

PROPERTIES = ("ExecStart", "Environment", "EnvironmentFiles")
_COMMAND = re.compile(r"^ExecStart=.*?path=(.*?) ; argv\[\]=(.*?) ; ignore_errors=", re.M)
_ASSIGNMENT = re.compile(
    r"""^[ \t]*(\w+)[ \t]*=[ \t]*(?:"((?:\\.|[^"\\])*)"|'([^']*)'|((?:\\.|[^\n\\])*))""", re.M | re.S
)


@dataclass(frozen=True)
class UnitCommand:
    executable: str | None
    argv: tuple[str, ...]
    environment: dict[str, str]
    properties: dict[str, str]
    """All that systemd told, with the last line of a name that has several."""


def read(unit: str, *more: str) -> UnitCommand:
    """`more` are further properties to ask for in the same call."""
    return parse(systemd.show(unit, *more, *PROPERTIES))


def parse(shown: str) -> UnitCommand:
    """From what `systemctl show` prints. As in systemd, $NAME is split and ${NAME} is not."""
    lines = re.findall(r"(?m)^Environment=(.*)", shown)
    environment = dict(word.partition("=")[::2] for line in lines for word in _words(line))
    for pattern in re.findall(r"(?m)^EnvironmentFiles=/(.*) \(ignore_errors=\w+\)$", shown):
        for file in sorted(Path("/").glob(pattern)):
            environment.update(_assignments(read_text(file) or ""))
    command = _COMMAND.search(shown)
    argv: list[str] = []
    for word in command[2].split() if command else ():
        if re.fullmatch(r"\$\w+", word):
            argv += _words(environment.get(word[1:], ""))
        else:
            argv.append(re.sub(r"\$\{(\w+)\}", lambda found: environment.get(found[1], ""), word))
    return UnitCommand(command[1] if command else None, tuple(argv), environment, systemd.parse(shown))


def _words(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError:
        return text.split()


def _assignments(text: str) -> Iterator[tuple[str, str]]:
    for name, double, single, bare in _ASSIGNMENT.findall(text.replace("\r\n", "\n")):
        yield name, single or re.sub(r'\\\n|\\(["\\$`])', r"\1", double or bare.strip())
