"""The one exception that reaches users."""

from __future__ import annotations

import re
from collections.abc import Iterable

# How the problem begins by which a plugin reports that it has no metrics.
METRICS_PROBLEM = "Cannot serve metrics on"
HIDDEN = "********"


def without_url_credentials(text: str) -> str:
    """The text with the user and password of each URL masked."""
    return re.sub(r"(?i)\b((?:https?|ftp|socks\w*)://)[^\s/]+@", rf"\1{HIDDEN}@", text)


class GpunodeError(Exception):
    """A failure whose text names the cause and the fix. It is shown without a traceback."""

    def __str__(self) -> str:
        # It may quote a program that names its proxy or a repository.
        return without_url_credentials(super().__str__())

    @property
    def problems(self) -> list[str]:
        return [str(self)]


class ProblemsError(GpunodeError):
    """Several failures that the admin should see together, a line each."""

    def __init__(self, problems: Iterable[str]) -> None:
        self._problems = [without_url_credentials(it) for it in dict.fromkeys(problems)]
        super().__init__("\n".join(self._problems))

    @property
    def problems(self) -> list[str]:
        return self._problems
