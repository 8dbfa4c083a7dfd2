"""Reads options from config.yaml and its drop-ins, as k3s and RKE2 do.

The files hold the cluster's token, so they are parsed on the node, and no message quotes them.
"""

from __future__ import annotations

import re
from functools import lru_cache
from pathlib import Path
from typing import Any

from ....base.errors import GpunodeError
from ....base.prerequisites import import_library
from ...config_files import read_config

_TAG = "tag:yaml.org,2002:"
# Go's parser takes a tab wherever it is not indentation, and PyYAML does not.
_INNER_BLANKS = re.compile(rb"(?<=\S)[ \t]+|(?<![^\r\n])[ \t]+(?=[\r\n#]|\Z)")


def read(path: Path, name: str) -> list[tuple[bool, list[str]]]:
    """Each mention of an option: whether it appends, as `name+` does, and its values."""
    mentions = []
    for key, value in _entries(path, read_config(path) or ""):
        if key.value in (name, f"{name}+"):
            items = value.value if value.id == "sequence" else [] if value.tag == f"{_TAG}null" else [value]
            if any(item.id != "scalar" for item in items):
                raise GpunodeError(
                    f"{path}, line {key.start_mark.line + 1}: {name} has to be a string or a list of "
                    "strings. Put quotes around an item that has a colon and a space in it."
                )
            mentions.append((key.value != name, [item.value.strip() for item in items]))
    return mentions


@lru_cache(maxsize=64)
def _entries(path: Path, text: str) -> list[tuple[Any, Any]]:
    """The YAML nodes of each key and value. Only the first document counts, and a key may be repeated."""
    yaml = import_library("yaml", package="PyYAML")
    data = text.encode("utf-8", "surrogateescape")
    if data.lstrip().startswith(b"{"):
        data = data.replace(b"\t", b" ")
    data = _INNER_BLANKS.sub(lambda blanks: b" " * len(blanks[0]), data)
    try:
        root = next(yaml.compose_all(data, Loader=yaml.SafeLoader), None)
    except yaml.MarkedYAMLError as error:
        line = min(error.problem_mark.line + 1, len(data.splitlines()))
        raise GpunodeError(
            f"{path}, line {line}: this is not valid YAML, so the service cannot start. Check the "
            "indentation, quotes and brackets there and in the lines above."
        ) from None
    except (yaml.YAMLError, ValueError, OverflowError, RecursionError):
        raise GpunodeError(f"{path} cannot be read as YAML. Save it as plain UTF-8 text.") from None
    if root is None or root.tag == f"{_TAG}null":
        return []
    if root.id != "mapping":
        raise GpunodeError(f"{path} is not a YAML mapping. Write one `option: value` a line.")
    return list(root.value)
