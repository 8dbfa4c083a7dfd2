"""The release of the toolkit that the user asks for."""

from __future__ import annotations

from .. import versions
from ..core.cdi.ctk import OLDEST
from ..core.errors import GpunodeError

VARIABLE = "container_toolkit_version"


def wanted_version(value: str | None) -> str | None:
    wanted = versions.requested(value, VARIABLE)
    if wanted and versions.key(wanted) < versions.key(OLDEST) and not versions.within(OLDEST, wanted):
        raise GpunodeError(
            f"{VARIABLE} is {wanted}, and releases before {OLDEST} have known container escapes. "
            'Choose a later one, in quotes: YAML reads 1.20 as 1.2, but "1.20" as it stands.'
        )
    return wanted
