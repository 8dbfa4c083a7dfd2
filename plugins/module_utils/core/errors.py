"""The one exception that reaches users."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager


class GpunodeError(Exception):
    """A failure whose text names the cause and the fix. It is shown without a traceback."""


@contextmanager
def telling(warnings: list[str]) -> Iterator[None]:
    """A module that fails shows no warnings, so its error takes those that the block has added."""
    known = len(warnings)
    try:
        yield
    except GpunodeError as error:
        error.args = ("\n".join([str(error), *warnings[known:]]),)
        raise
