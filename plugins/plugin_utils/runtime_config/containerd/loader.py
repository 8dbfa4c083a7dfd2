"""Loads the root file and its imports in containerd's order, and refuses what containerd would."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ....module_utils.base.errors import GpunodeError
from ....module_utils.runtime.containerd.imports import resolve
from ....module_utils.runtime.containerd.snapshot import Snapshot
from ..toml_document import Key, dotted
from .config_file import ConfigFile
from .effective import CRI_V2, CRI_V3, IMAGES, NRI
from .release import Release

_KINDS = {
    bool: "true or false, without quotes",
    int: "a whole number, without quotes",
    str: "a string",
    list: "a list of strings",
    dict: "a table",
}
# The keys that the planner reads. "*" stands for any name.
_HANDLER = {
    "runtime_type": str,
    "runtime_path": str,
    "base_runtime_spec": str,
    # Older releases of kubespray write the second spellings, which every shim reads.
    "options": {"SystemdCgroup": bool, "BinaryName": str, "systemdCgroup": bool, "binaryName": str},
}
_NRI = {"disable": bool, "socket_path": str, "disable_connections": bool}
_CRI = {
    "enable_cdi": bool,
    "cdi_spec_dirs": list,
    "cni": {"bin_dirs": list},
    "containerd": {"default_runtime_name": str, "runtimes": {"*": _HANDLER}},
}
_SCHEMA = {
    "version": int,
    "imports": list,
    "disabled_plugins": list,
    "required_plugins": list,
    "plugins": {"cri": _CRI, CRI_V2: _CRI, CRI_V3: _CRI, "nri": _NRI, NRI: _NRI, IMAGES: {}},
}


class UnreadImportError(GpunodeError):
    """The snapshot lacks an import, so the node has to be read again."""

    def __init__(self, pattern: str) -> None:
        super().__init__(f"The import {pattern} was not read from the node.")
        self.pattern = pattern


def _faults(key: Key, value: Any, schema: Any) -> Iterator[str]:
    kind = dict if isinstance(schema, dict) else schema
    if type(value) is not kind or (kind is list and not all(isinstance(item, str) for item in value)):
        yield f"{dotted(key)} must be {_KINDS[kind]}"
    elif kind is dict:
        for name, inner in value.items():
            if name in schema or "*" in schema:
                yield from _faults((*key, name), inner, schema.get(name, schema.get("*")))
            elif twins := [known for known in schema if known.lower() == name.lower()]:
                # containerd accepts some such spellings and ignores others, differently in each release.
                yield f"{dotted((*key, name))} must be spelt {twins[0]}"


def _check(file: ConfigFile, release: Release) -> None:
    for fault in _faults((), file.get(), _SCHEMA):
        raise GpunodeError(f"In {file.path}, {fault}.")
    version = file.get("version") or 0
    if version < 0 or (version > release.newest_config and release.is_known):
        raise GpunodeError(
            f"{file.path} has version = {file.get('version')}, and containerd {release} reads versions 1 to "
            f"{release.newest_config}. Use a config written for this release, or upgrade containerd."
        )


def load(snapshot: Snapshot, release: Release) -> list[ConfigFile]:
    """The files that containerd loads, the root first."""
    files: dict[str, ConfigFile] = {}
    queue = [snapshot.root]
    for path in queue:
        if path in files:
            continue
        files[path] = file = ConfigFile(path, snapshot.texts[path], release)
        _check(file, release)
        for entry in file.get("imports") or ():
            pattern = resolve(path, entry)
            if pattern not in snapshot.matches:
                raise UnreadImportError(pattern)
            for match in snapshot.matches[pattern]:
                if snapshot.texts[match] is None:
                    raise GpunodeError(
                        f"{path} imports {match}, which does not exist, so containerd cannot start. "
                        "Create that file or take it out of `imports`."
                    )
                queue.append(match)
    return list(files.values())
