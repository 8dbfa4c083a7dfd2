"""A CDI spec as a runtime reads it: the checks that it applies, and the text of the file.

The checks are those of the CDI library 1.1.0. One fault makes a runtime skip the file.
"""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from ..base.errors import GpunodeError
from ..base.paths import import_library

Spec = dict[str, Any]

_VERSIONS = ("0.3.0", "0.4.0", "0.5.0", "0.6.0", "0.7.0", "0.8.0", "1.0.0", "1.1.0")
_HOOKS = ("prestart", "createRuntime", "createContainer", "startContainer", "poststart", "poststop")


class _Text(NamedTuple):
    """A string of a certain form."""

    pattern: str
    form: str


_INT64, _UINT32 = range(-(2**63), 2**63), range(2**32)
_NAME = r"[A-Za-z][A-Za-z0-9_.-]*[A-Za-z0-9]"  # Two characters at least: one alone crashes containerd.
_KIND = _Text(f"{_NAME}/{_NAME}", "of the form vendor/class")
_DEVICE_NAME = _Text(r"[A-Za-z0-9]([A-Za-z0-9_.:-]*[A-Za-z0-9])?", "a device's name")
_ENV = [_Text(r"(?s)[^=]+=.*", "of the form KEY=value")]

# Each object's fields. A type is a class, a form of text, a range, an object's name, or a list of one.
_OBJECTS: dict[str, dict[str, Any]] = {
    "spec": {
        "cdiVersion": str,
        "kind": _KIND,
        "devices": ["device"],
        "containerEdits": "containerEdits",
        "annotations": dict,
    },
    "device": {"name": _DEVICE_NAME, "containerEdits": "containerEdits", "annotations": dict},
    "containerEdits": {
        "env": _ENV,
        "deviceNodes": ["deviceNodes"],
        "mounts": ["mounts"],
        "hooks": ["hooks"],
        "additionalGids": [_UINT32],
        "intelRdt": "intelRdt",
        "netDevices": ["netDevices"],
    },
    "deviceNodes": {
        "path": str,
        "hostPath": str,
        "type": _Text("[bcup]?", "one of b, c, u and p"),
        "permissions": _Text("[rwm]*", "made of r, w and m"),
        **dict.fromkeys(("major", "minor"), _INT64),
        **dict.fromkeys(("fileMode", "uid", "gid"), _UINT32),
    },
    "mounts": {"hostPath": str, "containerPath": str, "options": [str], "type": str},
    "hooks": {
        "hookName": _Text("|".join(_HOOKS), f"one of {', '.join(_HOOKS)}"),
        "path": str,
        "args": [str],
        "env": _ENV,
        "timeout": _INT64,
    },
    "intelRdt": {
        "closID": _Text(r"/|(?!\.\.?$)[^/\n]{0,4095}", "a file's name"),
        "l3CacheSchema": str,
        "memBwSchema": str,
        "schemata": [str],
        "enableMonitoring": bool,
    },
    "netDevices": {"hostInterfaceName": str, "name": str},
}
_REQUIRED = {
    "spec": ("cdiVersion", "kind", "devices"),
    "device": ("name", "containerEdits"),
    "deviceNodes": ("path",),
    "mounts": ("hostPath", "containerPath"),
    "hooks": ("hookName", "path"),
    "netDevices": ("hostInterfaceName", "name"),
}


class InvalidSpecError(GpunodeError):
    def __init__(self, fault: str) -> None:
        super().__init__(f"The CDI spec is not valid: {fault}.")


def validate(document: Any) -> Spec:
    """The spec as a runtime reads it. Raises InvalidSpecError for the first fault.

    A runtime takes a field's name in any case and a number for a string, and a null for an absent field.
    """
    spec = _object("spec", document)
    _unique("device name", spec["devices"], "name")
    needed = [_VERSIONS[0], *_versions_needed(spec)]
    lowest = max(needed, key=_VERSIONS.index)
    if spec["cdiVersion"].removeprefix("v") not in _VERSIONS[_VERSIONS.index(lowest) :]:
        raise InvalidSpecError(f"cdiVersion {spec['cdiVersion']} is not a known version from {lowest} on")
    return spec


def _object(what: str, value: Any) -> Spec:
    if not isinstance(value, dict):
        raise InvalidSpecError(f"{what} is not a mapping")
    types = _OBJECTS[what]
    names = {name.lower(): name for name in types}
    found = {}
    for key, item in value.items():
        name = names.get(str(key).lower())
        if name is None:
            raise InvalidSpecError(f"{what} has the unknown field {key!r}")
        if item is not None:
            found[name] = _value(name, types[name], item)
    for name in _REQUIRED.get(what, ()):
        if not found.get(name):
            raise InvalidSpecError(f"{what} has no {name}")
    if what == "containerEdits":
        for name in ("hostInterfaceName", "name"):
            _unique(f"network device's {name}", found.get("netDevices", ()), name)
        return {name: item for name, item in found.items() if item != []}
    return found


def _value(name: str, kind: Any, value: Any) -> Any:
    if isinstance(kind, str):
        return _object(kind, value)
    if isinstance(kind, list):
        if not isinstance(value, list):
            raise InvalidSpecError(f"{name} is not a list")
        return [_value(f"the {name} entry", kind[0], item) for item in value]
    if isinstance(kind, range):
        return _number(name, kind, value)
    if kind in (dict, bool) and not isinstance(value, kind):
        raise InvalidSpecError(f"{name} is not {'a mapping' if kind is dict else 'true or false'}")
    if kind is dict:
        return {str(key): _text(f"the annotation {key}", str, item) for key, item in value.items()}
    return value if kind is bool else _text(name, kind, value)


def _number(name: str, allowed: range, value: Any) -> int:
    number = int(value) if isinstance(value, float) and value.is_integer() else value or 0
    if isinstance(value, (bool, str, list, dict)) or not isinstance(number, int) or number not in allowed:
        raise InvalidSpecError(f"{name} {value!r} is not a whole number from {allowed[0]} to {allowed[-1]}")
    return number


def _text(name: str, kind: Any, value: Any) -> str:
    if isinstance(value, (list, dict)):
        raise InvalidSpecError(f"{name} is not a string")
    text = "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
    if isinstance(kind, _Text) and not re.fullmatch(kind.pattern, text):
        raise InvalidSpecError(f"{name} {text!r} is not {kind.form}")
    return text


def _unique(what: str, items: Sequence[Spec], key: str) -> None:
    seen = set()
    for item in items:
        if item[key] in seen:
            raise InvalidSpecError(f"the {what} {item[key]!r} is repeated")
        seen.add(item[key])


def _versions_needed(spec: Spec) -> Iterator[str]:
    for part in (spec, *spec["devices"]):
        edits = part.get("containerEdits", {})
        rdt = edits.get("intelRdt", {})
        features = (
            ("0.4.0", any(mount.get("type") for mount in edits.get("mounts", ()))),
            ("0.5.0", any(node.get("hostPath") for node in edits.get("deviceNodes", ()))),
            ("0.5.0", part.get("name", "")[:1].isdigit()),
            ("0.6.0", part.get("annotations") or "." in part.get("kind", "").partition("/")[2]),
            ("0.7.0", "additionalGids" in edits or "intelRdt" in edits),
            ("1.1.0", "netDevices" in edits or "schemata" in rdt or rdt.get("enableMonitoring")),
        )
        yield from (version for version, used in features if used)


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
