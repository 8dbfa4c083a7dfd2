"""The user's own checks: JMESPath expressions over a node's facts."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ....module_utils.base.errors import GpunodeError
from ...settings.query import compile_query

_MOST_SHOWN = 200


def parse(entries: Sequence[Any] | None) -> list[tuple[str, str]]:
    """Each name with its expression."""
    parsed = []
    for entry in entries or ():
        fields = entry if isinstance(entry, Mapping) else {"that": entry}
        if set(fields) - {"name", "that"} or not isinstance(fields.get("that"), str):
            raise GpunodeError(
                f"verify_assertions has {entry!r}. Give a quoted expression, or a mapping of that and name."
            )
        try:
            compile_query(fields["that"])
        except GpunodeError as error:
            raise GpunodeError(f"verify_assertions: {error}") from error
        parsed.append((str(fields.get("name") or fields["that"]), fields["that"]))
    return parsed


def problems(entries: Sequence[Any] | None, facts: dict[str, Any]) -> Iterator[str]:
    """Only `true` passes, so a misspelt key, which gives null, does not."""
    for name, expression in parse(entries):
        try:
            value = compile_query(expression)(facts)
        except GpunodeError as error:
            yield str(error)
            continue
        if value is not True:
            shown = json.dumps(value)[:_MOST_SHOWN]
            yield f"The assertion {name!r} gives {shown}, and not true. Mend the node, or verify_assertions."
