"""Dotted version numbers, as drivers, packages, kubelets and runtimes print them."""

from __future__ import annotations

import re

from .errors import GpunodeError


def find(text: str) -> str | None:
    """The first version of two or more parts in a text. It stays text: leading zeros matter."""
    match = re.search(r"\d+(?:\.\d+)+", text)
    return match.group() if match else None


def key(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in version.split("."))


def within(version: str, wanted: str) -> bool:
    """Whether a version is the wanted one or lies under it, as 595.91.07 lies under 595."""
    return f"{version}.".startswith(f"{wanted}.")


def requested(value: str | None, variable: str) -> str | None:
    """A user's version, without the Debian revision that a copied package version has."""
    if not value:
        return None
    match = re.fullmatch(r"([0-9]+(?:\.[0-9]+)*)(?:-[0-9]+)?", value.strip())
    if not match:
        raise GpunodeError(
            f"{variable} is {value!r}, which is not a version. Give numbers and dots in quotes, "
            "or leave it unset."
        )
    return match.group(1)
