"""Specs as file text, and the mark that tells our files from those of other programs."""

from __future__ import annotations

import json
import re
from collections import Counter
from contextlib import suppress
from functools import lru_cache
from typing import Any

from ..base.prerequisites import import_library
from .schema import InvalidSpecError, Spec, validate

_YAML_MARK = "# Written by `gpunode cdi generate`, which replaces this file. Do not edit it.\n"
# JSON has no comments and CDI 0.5.0 no annotations, which leaves a variable to carry the mark.
_JSON_MARK = "GPUNODE_CDI_SPEC=1"
# What YAML forbids. A byte that is not UTF-8 has been read as a surrogate.
_UNREADABLE = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ud800-\udfff]")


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
    return validate(_parse(text))


def _parse(text: str) -> Any:
    if unreadable := _UNREADABLE.search(text):
        raise InvalidSpecError(f"it has {unreadable[0]!a}, which is a control character or is not UTF-8")
    with suppress(ValueError, RecursionError):
        document = json.loads(text, object_pairs_hook=_mapping)
        # A runtime reads JSON as YAML, which lacks these escapes.
        if escape := next(filter(None, re.findall(r"(\\/|\\u[dD][89a-fA-F]\w\w)|\\.", text)), None):
            raise InvalidSpecError(f"a runtime does not read the escape {escape}; write the character itself")
        return document
    yaml = _yaml()
    try:
        return next(yaml.load_all(text, Loader=_loader(yaml)), None)  # A runtime reads no further.
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise InvalidSpecError(str(error)) from error


def _mapping(pairs: list[tuple[Any, Any]]) -> dict[Any, Any]:
    for key, count in Counter(str(key) for key, _ in pairs).items():
        if count > 1:
            raise InvalidSpecError(f"the key {key!r} is repeated")
    return dict(pairs)


def _loader(yaml: Any) -> Any:
    """Reads YAML as Go does: a repeated key is a fault, and the MIG device 1:0 is not the number 60."""

    def mapping(loader: Any, node: Any) -> dict[Any, Any]:
        loader.flatten_mapping(node)
        return _mapping([(str(key), value) for key, value in loader.construct_pairs(node, deep=True)])

    def integer(loader: Any, node: Any) -> Any:
        return node.value if ":" in node.value else loader.construct_yaml_int(node)

    loader: Any = type("Loader", (getattr(yaml, "CSafeLoader", yaml.SafeLoader),), {})
    loader.add_constructor("tag:yaml.org,2002:map", mapping)
    loader.add_constructor("tag:yaml.org,2002:int", integer)
    loader.add_implicit_resolver("tag:yaml.org,2002:int", re.compile("0o[0-7]+$"), ["0"])
    return loader


def _yaml() -> Any:
    return import_library("yaml", package="PyYAML")
