"""The text of our drop-in."""

from __future__ import annotations

import re
from contextlib import suppress
from typing import Any

from ....module_utils.base.errors import GpunodeError
from ..toml_document import Table, lookup, parse

with suppress(ImportError):  # As in toml_document.
    import tomlkit

HANDLER = "nvidia"
_FORMAT = 1
_HEADER = f"""\
# Written by gpunode.k8s, format {_FORMAT}. Edits are lost: put your settings in another file.
# Keep no copy in this folder, because CRI-O loads every file here.

"""
# The features of crio_config, each with the key that it sets.
FEATURES = {
    "cdi": ("runtime", "cdi_spec_dirs"),
    "nvidia_default": ("runtime", "default_runtime"),
    "nvidia_runtime": ("runtime", "runtimes", HANDLER),
    "nri": ("nri", "enable_nri"),
    "nri_validator": ("nri", "default_validator", "nri_enable_default_validator"),
}


def read(path: str, text: str | None) -> dict[str, Any]:
    """The value that the file holds for each feature."""
    if text is None:
        return {}
    found = re.search(r"# Written by gpunode\.k8s, format (\d+)\.", text)
    if not found:
        raise GpunodeError(f"{path} was not written by gpunode.k8s, which needs that name. Rename the file.")
    if int(found[1]) != _FORMAT:
        raise GpunodeError(f"{path} was written by a newer gpunode.k8s. Upgrade the collection.")
    data = parse(path, text.removeprefix("\ufeff")).data
    values = {feature: lookup(data, ("crio", *key)) for feature, key in FEATURES.items()}
    return {feature: value for feature, value in values.items() if value is not None}


def render(values: dict[str, Any]) -> str | None:
    """None where there is nothing to set."""
    crio: Table = {}
    for feature, (*tables, key) in FEATURES.items():
        if feature in values:
            table = crio
            for name in tables:
                table = table.setdefault(name, {})
            table[key] = values[feature]
    return _HEADER + tomlkit.dumps({"crio": crio}) if crio else None
