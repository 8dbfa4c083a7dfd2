"""Writes the DaemonSets and ConfigMaps as files, for a GitOps tool to apply."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator
from pathlib import Path

import yaml

from ....module_utils.base.errors import GpunodeError
from ....module_utils.base.files import read_text, write_atomically
from ....module_utils.base.report import diff_entry
from . import objects
from .variant import Variant

_HEADER = "# Rendered by gpunode.k8s. Edits are overwritten.\n"


def render(
    directory: Path, key: str, variant: Variant, unused: Collection[str], dry_run: bool
) -> Iterator[dict[str, str]]:
    """Write one key's file, and remove ours for the `unused` keys. Yields the diff."""
    path = _path(directory, key)
    # YAML does not know Ansible's own kind of text.
    plain = json.loads(json.dumps([objects.config_map(key, variant), objects.daemon_set(key, variant)]))
    text = _HEADER + yaml.safe_dump_all(plain, explicit_start=True)
    before = read_text(path)
    if before is not None and not before.startswith(_HEADER):
        raise GpunodeError(f"{path} was not rendered by gpunode.k8s. Move it away.")
    if before != text:
        yield diff_entry(str(path), before or "", text)
        if not dry_run:
            write_atomically(path, text)
    for old in sorted(_path(directory, it) for it in unused if it != key):
        if (before := read_text(old) or "").startswith(_HEADER):
            yield diff_entry(str(old), before, "")
            if not dry_run:
                old.unlink()


def differs(directory: Path, key: str, variant: Variant) -> bool:
    """Whether the key has a file already, for another variant."""
    text = read_text(_path(directory, key))
    return text is not None and variant.digest not in text


def _path(directory: Path, key: str) -> Path:
    return directory / f"{objects.name_of(objects.DAEMON_SET, key)}.yaml"
