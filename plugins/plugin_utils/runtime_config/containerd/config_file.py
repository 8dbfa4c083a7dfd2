"""Reads and edits one config file, which carries the record of our edits in comments."""

from __future__ import annotations

import json
import re
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from ....module_utils.base import stored
from ....module_utils.base.errors import GpunodeError
from ..toml_document import Document, Key, lookup, parse

_BOM = "\ufeff"
_MARK = "# gpunode.k8s"
_TITLE = f"{_MARK} edited this file. It needs the next lines to undo that."
_RECORD = f"{_MARK}: "
_FORMAT = 1


class ContainerdRelease(NamedTuple):
    """A release, as far as it decides how a config is read."""

    major: int
    minor: int
    patch: int = 0

    @classmethod
    def parse(cls, text: str) -> ContainerdRelease:
        """Read a version as containerd or a package manager spells it."""
        found = re.fullmatch(r"(?:\d+:)?[vV]?(\d+)\.(\d+)(?:\.(\d+))?(?:[-.+~]\S*)?", text.strip())
        if not found:
            raise GpunodeError(
                f"{text!r} is not a containerd version. Set containerd_version to one such as 1.7.24 or 2.1."
            )
        return cls(int(found[1]), int(found[2]), int(found[3] or 0))

    @property
    def newest_config(self) -> int:
        return 2 if self.major < 2 else 3 if self < (2, 3) else 4

    @property
    def is_known(self) -> bool:
        """Whether its rules were read from its source. A later release is judged by its own binary."""
        return self < (2, 5)

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}"


@dataclass(frozen=True)
class Edit:
    feature: str
    key: Key
    value: Any
    was: Any
    # The tables along the key beyond this many were made for it. At -1, so was the file.
    depth: int


def _read_edit(path: str, line: str) -> Edit:
    newer = GpunodeError(f"{path} was edited by a newer gpunode.k8s. Upgrade the collection.")
    try:
        fields = stored.decode(line.removeprefix(_RECORD), _FORMAT, lambda _: newer, key="format")
        return Edit(**{**fields, "key": tuple(fields["key"]), "depth": int(fields["depth"])})
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise GpunodeError(
            f"{path} has a damaged `{_RECORD.strip()}` comment. Restore it, or delete it to keep that edit."
        ) from error


def _check_encoding(path: str, text: str, release: ContainerdRelease) -> None:
    fix = "Save it as UTF-8 without a byte order mark."
    if "\0" in text:
        raise GpunodeError(f"{path} holds NUL bytes, as UTF-16 text does. {fix}")
    if release.major < 2:
        return
    if text.startswith(_BOM):
        raise GpunodeError(f"{path} starts with a byte order mark, which containerd {release} rejects. {fix}")
    if stray := re.search("[\udc80-\udcff]", text):
        line = text.count("\n", 0, stray.start()) + 1
        raise GpunodeError(f"{path}, line {line}, is not UTF-8, which containerd {release} rejects. {fix}")


class ConfigFile:
    def __init__(self, path: str, text: str | None, release: ContainerdRelease) -> None:
        """`text` is None for a file that does not exist."""
        self.path = path
        self.original = text
        _check_encoding(path, text or "", release)
        self._document = parse(path, (text or "").removeprefix(_BOM))
        comments = self._document.take_comments((_TITLE, _RECORD))
        self.edits = [_read_edit(path, line) for line in comments if line.startswith(_RECORD)]
        self._as_read = (self._document.text, list(self.edits))
        self._ours = text is None or any(edit.depth < 0 for edit in self.edits)

    def get(self, *key: str) -> Any:
        return lookup(self._document.data, key)

    @property
    def text(self) -> str | None:
        """What the file should hold now, or None if it should not exist."""
        body = self._document.text
        if (body, self.edits) == self._as_read:
            return self.original
        if self.edits:
            records = [_RECORD + json.dumps({"format": _FORMAT, **asdict(edit)}) for edit in self.edits]
            body += self._document.newline.join(["", _TITLE, *records, ""])
        elif self._ours and not body.strip():
            return None
        return _BOM + body if (self.original or "").startswith(_BOM) else body

    def with_imports(self, imports: list[str]) -> str:
        """The file's text with other imports in place of its own."""
        document = Document(self._document.text)
        if imports or self.get("imports"):
            document.set(("imports",), imports)
        return document.text

    def set(self, feature: str, key: Key, value: Any) -> None:
        """Set a value, and record what it replaces."""
        was = self.get(*key)
        depth = max(n for n in range(len(key)) if self.get(*key[:n]) is not None)
        had_header = self._document.has_header(key[:-1])
        self._document.set(key, value)
        if not had_header and self._document.has_header(key[:-1]):
            depth = min(depth, len(key) - 2)
        if self.original is None and not self.edits:
            depth = -1
        self.edits = [edit for edit in self.edits if (edit.feature, edit.key) != (feature, key)]
        self.edits.append(Edit(feature, key, value, was, depth))

    def holds(self, edit: Edit) -> bool:
        """Whether the value is still the one that we set."""
        return bool(self.get(*edit.key) == edit.value)

    def restore(self, edit: Edit, value: Any) -> None:
        """Put a value back in place of an edit. None removes the key, and the tables made for it."""
        self.edits.remove(edit)
        if value is not None:
            self._document.set(edit.key, value)
            return
        self._document.remove(edit.key)
        for length in range(len(edit.key) - 1, max(edit.depth, 0), -1):
            if length == len(edit.key) - 1 or self.get(*edit.key[:length]) == {}:
                self._document.prune(edit.key[:length])
