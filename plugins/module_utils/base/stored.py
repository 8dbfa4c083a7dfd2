"""Reads and writes gpunode's versioned JSON: its files, its annotations and its bundles' manifests.

A file that is empty, damaged or from a newer release is always an error. It is never taken for a missing
one, as the next write would then destroy what it held.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Callable, TypeVar

from .errors import GpunodeError
from .files import read_text

T = TypeVar("T")


class DamagedFileError(GpunodeError):
    """The file does not hold what its format says."""


class NewerFileError(GpunodeError):
    """A later release wrote the file."""


def read(path: Path, build: Callable[[dict[str, Any]], T], fix: str, version: int = 1) -> T | None:
    """What `build` makes of the file's fields other than its version, or None if there is no such file.

    `build` raises ValueError, KeyError, TypeError or AttributeError for fields that do not fit. `fix` tells
    the admin what to do about a damaged file.
    """
    text = read_text(path)
    if text is None:
        return None
    try:
        if not text.strip():
            raise ValueError("it is empty")
        fields = json.loads(text.removeprefix("\ufeff"))
        if not isinstance(fields, dict) or type(fields.get("version")) is not int:
            raise ValueError("it has no version")
        if (found := fields.pop("version")) > version:
            raise NewerFileError(
                f"{path} has format version {found}, and this release reads {version}. "
                "Use the release of gpunode.k8s that wrote it, or a later one."
            )
        if found != version:
            raise ValueError(f"there is no format version {found}")
        return build(fields)
    except KeyError as error:
        raise DamagedFileError(f"{path} is damaged ({error} is missing). {fix}") from error
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise DamagedFileError(f"{path} is damaged ({error}). {fix}") from error


def decode(
    text: str | bytes, version: object, mismatch: Callable[[Any], Exception], key: str = "version"
) -> Any:
    """The fields of a JSON object other than its version, for a reader that words its own errors.

    It raises what `mismatch` makes of any other version, and ValueError, KeyError or TypeError for damage.
    """
    fields = json.loads(text)
    take_version(fields, version, mismatch, key)
    return fields


def take_version(
    fields: Any, version: object, mismatch: Callable[[Any], Exception], key: str = "version"
) -> None:
    """Check and remove the version of fields that are already decoded."""
    if fields[key] != version:
        raise mismatch(fields[key])
    del fields[key]


def render(fields: Mapping[str, Any], version: int = 1) -> str:
    """The text of a file with these fields."""
    return json.dumps({"version": version, **fields}, indent=2) + "\n"
