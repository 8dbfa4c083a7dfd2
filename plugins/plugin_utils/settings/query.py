"""The `query` option of the info modules. It is applied here, so that nodes need no jmespath."""

from __future__ import annotations

import json
from typing import Any, Callable

from ...module_utils.base.entry import Result
from ...module_utils.base.errors import GpunodeError
from ..framework.action import require


def compile_query(expression: str) -> Callable[[Result], Any]:
    require("jmespath")
    import jmespath

    try:
        parsed = jmespath.compile(expression)
    except ValueError as error:
        raise GpunodeError(f"The query {expression!r} is not valid JMESPath: {error}") from None

    def search(facts: Result) -> Any:
        try:
            # jmespath goes by exact type names, and Ansible's values are subclasses.
            return parsed.search(json.loads(json.dumps(facts)))
        except (ValueError, TypeError) as error:
            raise GpunodeError(f"The query {expression!r} cannot be evaluated: {error}") from None

    return search
