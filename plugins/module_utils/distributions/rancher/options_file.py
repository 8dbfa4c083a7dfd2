"""Reads single options from config.yaml on a node, which may have no YAML library.

The file holds the cluster's token, so no message quotes it.
"""

from __future__ import annotations

import json
import re
from pathlib import Path

from ...core.errors import GpunodeError
from ...core.files import read_text

_QUOTED = r""""(?:[^"\\]|\\.)*"|'(?:[^']|'')*'"""
_COMMENT = re.compile(rf"(?<![^\s\[,])({_QUOTED})|(?<!\S)#.*")
_KEY = re.compile(r"""["']?([\w.+-]+)["']?\s*:(?:\s+(.*))?""")
_FLOW_ITEM = re.compile(rf"{_QUOTED}|[^,\s][^,]*")


def read(path: Path, name: str) -> list[tuple[bool, list[str]]]:
    """Each mention of an option: whether it appends, as `name+` does, and its values."""
    text = (read_text(path) or "").removeprefix("\ufeff")
    if "\0" in text:
        raise GpunodeError(f"{path} holds NUL bytes, as UTF-16 text does. Save it as UTF-8.")
    lines = [_COMMENT.sub(r"\1", line).rstrip() for line in re.split(r"\r\n?|\n", text)]
    lines = ["" if line in ("---", "...") or line.startswith("%") else line for line in lines]
    names = (name, f"{name}+")
    if "".join(lines).lstrip().startswith("{"):
        entries = _json(path, "\n".join(lines)).items()
        return [(key != name, _words(value)) for key, value in entries if key in names]
    mentions = []
    for number, key, value in _entries(lines):
        if key in names:
            try:
                mentions.append((key != name, _values(value)))
            except ValueError as error:
                raise GpunodeError(
                    f"{path}, line {number}: cannot read the value of {name}. Write it as a plain or quoted "
                    "string, or a list of them, with no anchor, tag or folded text."
                ) from error
    return mentions


def _json(path: Path, text: str) -> dict[str, object]:
    """Rancher writes JSON into the files of the nodes that it provisions."""
    try:
        return dict(json.loads(text))
    except json.JSONDecodeError as error:
        raise GpunodeError(
            f"{path}, line {error.lineno}: the file starts with a brace and is not JSON. "
            "Write it as JSON, or as one `option: value` a line."
        ) from error


def _words(value: object) -> list[str]:
    items = value if isinstance(value, list) else [] if value is None else [value]
    return [item if isinstance(item, str) else json.dumps(item) for item in items]


def _entries(lines: list[str]) -> list[tuple[int, str, list[str]]]:
    """The top-level keys, each with its line number and the lines of its value."""
    entries: list[tuple[int, str, list[str]]] = []
    margin = next((len(line) - len(line.lstrip()) for line in lines if line), 0)
    for number, line in enumerate(lines, 1):
        if key := _KEY.fullmatch(line[margin:]):
            entries.append((number, key[1], [key[2]] if key[2] else []))
        elif line and entries:
            entries[-1][2].append(line.strip())
    return entries


def _values(lines: list[str]) -> list[str]:
    text = " ".join(lines)
    if text.startswith("[") and text.endswith("]"):
        items = _FLOW_ITEM.findall(text[1:-1])
    elif all(re.match(r"-\s", line) for line in lines):
        items = [line[1:] for line in lines]
    elif len(lines) == 1:
        items = [] if text in ("~", "null") else lines
    else:
        raise ValueError
    return [_scalar(item.strip()) for item in items]


def _scalar(text: str) -> str:
    if re.fullmatch(_QUOTED, text):
        return str(json.loads(text)) if text[0] == '"' else text[1:-1].replace("''", "'")
    if text[0] in "\"'&*!|>[{":
        raise ValueError
    return text
