"""The newest version of a package that goes with the rest of an install. apt tries only its candidate."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from ...base.errors import GpunodeError
from . import commands


def fitting(arguments: Sequence[str], names: Sequence[str]) -> list[str]:
    """Arguments for `apt-get install`, with each name at such a version. One that has none stays as given."""
    chosen = [argument for argument in arguments if argument not in names]
    for name, versions in commands.offered(names).items():
        for version in dict.fromkeys(versions):
            with suppress(GpunodeError):
                commands.plan([*chosen, f"{name}={version}"], *commands.DESPITE_HOLDS)
                chosen.append(f"{name}={version}")
                break
        else:
            chosen += [argument for argument in arguments if argument == name]
    return chosen
