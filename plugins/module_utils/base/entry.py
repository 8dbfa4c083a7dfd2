"""The untyped result of the modules that are not yet typed calls."""

from typing import Any

Result = dict[str, Any]
