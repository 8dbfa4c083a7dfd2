"""The settings that CRI-O's unit gives it as flags or in its environment. They beat every file."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from ..core.files import read_text
from ..core.process import run

Flags = dict[str, list[str]]
"""The values of each flag, under its long name."""

_SHORT = {"c": "config", "d": "config-dir"}
_SWITCHES = ("enable-nri", "nri-disable-connections")
_WITH_VARIABLE = ("config", "config-dir", "listen", "default-runtime", "runtimes", "cdi-spec-dirs")
_ASSIGNMENT = re.compile(
    r"""^[ \t]*(\w+)[ \t]*=[ \t]*(?:"((?:\\.|[^"\\])*)"|'([^']*)'|((?:\\.|[^\n\\])*))""", re.M | re.S
)


def parse(argv: Sequence[str], environment: Mapping[str, str]) -> Flags:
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


def _words(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError:
        return text.split()


def _assignments(text: str) -> Iterator[tuple[str, str]]:
    for name, double, single, bare in _ASSIGNMENT.findall(text.replace("\r\n", "\n")):
        yield name, single or re.sub(r'\\\n|\\(["\\$`])', r"\1", double or bare.strip())


def from_properties(shown: str) -> Flags:
    """Expand a unit's command line as systemd would at the next start."""
    environment = dict(
        word.split("=", 1) for line in re.findall(r"(?m)^Environment=(.*)", shown) for word in _words(line)
    )
    for pattern in re.findall(r"(?m)^EnvironmentFiles=/(.*) \(ignore_errors=\w+\)$", shown):
        for file in sorted(Path("/").glob(pattern)):
            environment.update(_assignments(read_text(file) or ""))
    command = re.search(r"(?m)^ExecStart=.*? argv\[\]=(.*?) ; ignore_errors=", shown)
    argv: list[str] = []
    for word in command[1].split() if command else ():
        if re.fullmatch(r"\$\w+", word):
            argv += _words(environment.get(word[1:], ""))
        else:
            argv.append(re.sub(r"\$\{(\w+)\}", lambda found: environment.get(found[1], ""), word))
    # The unit may run CRI-O through another program, whose flags mean something else.
    start = next((n for n, word in enumerate(argv) if Path(word).name == "crio"), 0)
    return parse(argv[start + 1 :], environment)


def of_unit(unit: str) -> Flags:
    shown = run(["systemctl", "show", "--property=ExecStart,Environment,EnvironmentFiles", "--", unit])
    return from_properties(shown.stdout)
