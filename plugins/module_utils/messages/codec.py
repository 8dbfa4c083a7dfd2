"""Turns typed values into text for the trip between the controller and a node, and back.

Unlike pickle, decoding calls no code that the text chooses, so a node cannot run anything on the controller.
It builds only plain values and the dataclasses, enums, named tuples and errors of module_utils.
"""

from __future__ import annotations

import base64
import dataclasses
import importlib
import json
import zlib
from collections.abc import Mapping
from enum import Enum
from pathlib import Path, PurePath
from typing import Any

from ..base.errors import GpunodeError

_PACKAGE = __name__.removesuffix("messages.codec")
_COLLECTIONS: dict[str, Any] = {"tuple": tuple, "set": set, "frozenset": frozenset}


def encode(value: object) -> str:
    return base64.b64encode(zlib.compress(json.dumps(_flat(value)).encode(), 1)).decode()


def decode(text: str) -> Any:
    return json.loads(zlib.decompress(base64.b64decode(text)), object_hook=_built)


def name_of(thing: Any) -> str:
    """The name by which both sides know a function or a class of module_utils."""
    _, found, module = thing.__module__.partition(".module_utils.")
    if not found or not thing.__qualname__.isidentifier():
        raise TypeError(f"{thing!r} is not at the top level of a file in module_utils, so no node has it.")
    return f"{module}:{thing.__qualname__}"


def named(name: str) -> Any:
    module, _, attribute = name.partition(":")
    return getattr(importlib.import_module(_PACKAGE + module), attribute)


def _flat(value: Any) -> Any:
    """Every JSON object in the result has one key, which names the kind of its value."""
    if isinstance(value, Enum):
        return {name_of(type(value)): value.name}
    if value is None or isinstance(value, (str, int, float)):
        return value
    if isinstance(value, list):
        return [_flat(it) for it in value]
    kind, content = _kind_and_content(value)
    return {kind: _flat(content)}


def _kind_and_content(value: Any) -> tuple[str, Any]:
    if dataclasses.is_dataclass(value):
        return name_of(type(value)), [getattr(value, it.name) for it in dataclasses.fields(value)]
    if isinstance(value, GpunodeError):
        return name_of(type(value)), [str(value), vars(value)]
    if isinstance(value, Mapping):
        return "dict", [list(pair) for pair in value.items()]
    if isinstance(value, PurePath):
        return "path", str(value)
    if isinstance(value, bytes):
        return "bytes", base64.b64encode(value).decode()
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return name_of(type(value)), list(value)
    for kind, collection in _COLLECTIONS.items():
        if isinstance(value, collection):
            return kind, list(value)
    raise TypeError(f"A {type(value).__name__} cannot travel between the controller and a node.")


def _built(tagged: dict[str, Any]) -> Any:
    ((kind, content),) = tagged.items()
    if plain := {"dict": dict, "path": Path, "bytes": base64.b64decode, **_COLLECTIONS}.get(kind):
        return plain(content)
    cls: Any = named(kind)
    if isinstance(cls, type) and name_of(cls) == kind:
        return _instance(cls, content)
    raise TypeError(f"{kind} is not a class of module_utils.")


def _instance(cls: Any, content: Any) -> Any:
    if issubclass(cls, Enum):
        return cls[content]
    if issubclass(cls, tuple):
        return tuple.__new__(cls, content)
    if issubclass(cls, GpunodeError):
        error = cls.__new__(cls, content[0])
        vars(error).update(content[1])
        return error
    value = object.__new__(cls)
    for field, item in zip(dataclasses.fields(cls), content):
        object.__setattr__(value, field.name, item)
    return value
