"""The settings that CRI-O's unit gives it as flags or in its environment. They beat every file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from ...host.unit_command import UnitCommand

Flags = dict[str, list[str]]
"""The values of each flag, under its long name."""

_SHORT = {"c": "config", "d": "config-dir"}
_SWITCHES = ("enable-nri", "nri-disable-connections")
_WITH_VARIABLE = ("config", "config-dir", "listen", "default-runtime", "runtimes", "cdi-spec-dirs")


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


def of_command(command: UnitCommand) -> Flags:
    # The unit may run CRI-O through another program, whose flags mean something else.
    start = next((n for n, word in enumerate(command.argv) if Path(word).name == "crio"), 0)
    return parse(command.argv[start + 1 :], command.environment)
