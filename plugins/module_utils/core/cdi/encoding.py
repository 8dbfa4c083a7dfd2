"""Specs as file text, and the mark that tells our files from those of other programs."""

from __future__ import annotations

import json
from contextlib import suppress
from functools import lru_cache
from typing import Any

from ..prerequisites import import_library
from .schema import InvalidSpecError, Spec, validate

_YAML_MARK = "# Written by `gpunode cdi generate`, which replaces this file. Do not edit it.\n"
# JSON has no comments and CDI 0.5.0 no annotations, which leaves a variable to carry the mark.
_JSON_MARK = "GPUNODE_CDI_SPEC=1"


def is_ours(text: str) -> bool:
    return text.startswith(_YAML_MARK) or f'"{_JSON_MARK}"' in text


def encode(spec: Spec, file_name: str) -> str:
    """The marked text of a spec, in the format that the file name asks for."""
    validate(spec)
    if file_name.endswith(".json"):
        edits = spec.get("containerEdits", {})
        marked = {**spec, "containerEdits": {**edits, "env": [*edits.get("env", ()), _JSON_MARK]}}
        return json.dumps(marked, indent=2) + "\n"
    # The copy shares no part between two devices, which YAML would write as an alias.
    body: str = _yaml().safe_dump(json.loads(json.dumps(spec)), sort_keys=False)
    return _YAML_MARK + body


@lru_cache(maxsize=16)  # The plugin reads the same few specs every other second.
def decode(text: str) -> Spec:
    """Parse and validate a spec. Like a runtime, take JSON or YAML whatever the file is called."""
    spec: Spec = _parse(text)
    validate(spec)
    return spec


def _parse(text: str) -> Any:
    with suppress(ValueError):
        return json.loads(text)
    yaml = _yaml()
    try:
        return yaml.load(text, Loader=getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    except (yaml.YAMLError, ValueError) as error:
        raise InvalidSpecError(str(error)) from error


def _yaml() -> Any:
    return import_library("yaml", package="PyYAML")
