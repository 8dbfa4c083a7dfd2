"""The namespaces that the NRI plugin trusts."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass

from ..base.errors import GpunodeError
from ..base.names import DNS_LABEL
from ..plugin_config.values import shown, split


@dataclass(frozen=True)
class NamespaceRules:
    authorised: tuple[str, ...]  # These may have every NVIDIA device.
    gpu_namespaces: tuple[str, ...] | None = None  # The others that may have one GPU. None is all.


def namespaces(values: Iterable[object], origin: str) -> tuple[str, ...]:
    """The names in a list whose items may be comma-separated. Errors start with `origin`."""
    names = split([str(value) for value in values])
    for name in names:
        if re.search(r"[*?\[]", name):
            raise GpunodeError(
                f"{origin} has the wildcard {shown(name)}, but namespaces are matched exactly. "
                "List each one by its name."
            )
        if not DNS_LABEL.fullmatch(name):
            raise GpunodeError(
                f"{origin} has {shown(name)}, which is not a namespace's name. Give up to 63 lower-case "
                "letters, digits and inner '-', with commas between names."
            )
    return tuple(dict.fromkeys(names))
