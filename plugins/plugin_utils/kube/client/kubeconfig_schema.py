"""The keys of a kubeconfig and their types, after client-go's tools/clientcmd/api/v1."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterator, Mapping
from typing import Any

# A shape is a type, a list of one shape, or a dictionary of shapes in which `str` stands for any key.
_EXTENSIONS = [{"name": str, "extension": object}]
_EXEC = {
    "command": str,
    "args": [str],
    "env": [{"name": str, "value": str}],
    "apiVersion": str,
    "installHint": str,
    "provideClusterInfo": bool,
    "interactiveMode": str,
}
ENTRIES: dict[str, dict[str, Any]] = {
    "cluster": {
        "server": str,
        "tls-server-name": str,
        "insecure-skip-tls-verify": bool,
        "certificate-authority": str,
        "certificate-authority-data": str,
        "proxy-url": str,
        "disable-compression": bool,
        "extensions": _EXTENSIONS,
        "api-version": str,  # It has no effect any more, and some installers still write it.
    },
    "user": {
        "client-certificate": str,
        "client-certificate-data": str,
        "client-key": str,
        "client-key-data": str,
        "token": str,
        "tokenFile": str,
        "as": str,
        "as-uid": str,
        "as-groups": [str],
        "as-user-extra": {str: [str]},
        "username": str,
        "password": str,
        "auth-provider": {"name": str, "config": {str: str}},
        "exec": _EXEC,
        "extensions": _EXTENSIONS,
    },
    "context": {"cluster": str, "user": str, "namespace": str, "extensions": _EXTENSIONS},
}
_FILE = {
    "apiVersion": str,
    "kind": str,
    "preferences": object,
    "current-context": str,
    "extensions": _EXTENSIONS,
    **{f"{kind}s": [{"name": str, kind: dict}] for kind in ENTRIES},
}
_EXPECTED = {
    str: "text. Put it in quotes.",
    bool: "true or false, without quotes.",
    list: "a list. Check the dashes and the indentation.",
    dict: "a mapping. Check the colons and the indentation.",
}


def file_problem(content: Any) -> str | None:
    """The first fault of a file, leaving out what is inside its clusters, users and contexts."""
    if not isinstance(content, dict):
        return "it is not a mapping with clusters, users and contexts. Check that it is the right file."
    for key, value in (("kind", "Config"), ("apiVersion", "v1")):
        if (content.get(key) or value) != value:
            return f"its {key} is not {value}. Check that it is the right file."
    return next(_problems(content, _FILE, ""), None)


def entry_problem(kind: str, fields: Mapping[str, Any]) -> str | None:
    """The first fault of a cluster, user or context."""
    for key in ENTRIES[kind]:
        if fields.get(key) in ("REDACTED", "DATA+OMITTED"):
            return f"{key} was blanked by `kubectl config view`. Run that again with --flatten."
    return next(_problems(fields, ENTRIES[kind], ""), None)


def _problems(value: Any, shape: Any, place: str) -> Iterator[str]:
    expected: Any = shape if isinstance(shape, type) else type(shape)
    if not isinstance(value, expected):
        yield f"{place} must be {_EXPECTED[expected]}"
    elif isinstance(shape, list):
        for index, item in enumerate(value):
            yield from _problems(item, shape[0], f"{place}[{index}]")
    elif isinstance(shape, dict):
        for key, item in value.items():
            # After a slip in the punctuation, a credential can be part of a key.
            shown = key if re.fullmatch(r"[A-Za-z_-]{1,32}", str(key)) else "(a key that is not shown)"
            inner = f"{place}.{shown}".lstrip(".")
            if key not in shape and str not in shape:
                close = difflib.get_close_matches(str(key), shape, n=1)
                fix = f"Did you mean {close[0]}?" if close else "Remove it, or check its indentation."
                yield f"{inner} is an unknown key. {fix}"
            elif item is not None:
                yield from _problems(item, shape.get(key) or shape[str], inner)
