"""Loads config files as a containerd release does, and tells which file decides each setting."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

from ....module_utils.base.errors import GpunodeError
from ....module_utils.runtime.containerd.node import Snapshot, resolve
from ....module_utils.runtime.live import NRI_SOCKET, SPEC_DIR
from ..toml_document import Key, Table, dotted
from .config_file import ConfigFile, ContainerdRelease

CRI_V2 = "io.containerd.grpc.v1.cri"
CRI_V3 = "io.containerd.cri.v1.runtime"
IMAGES = "io.containerd.cri.v1.images"
NRI = "io.containerd.nri.v1.nri"
RUNC_SHIM = "io.containerd.runc.v2"
RUNTIMES = ("containerd", "runtimes")
DEFAULT_NAME = ("containerd", "default_runtime_name")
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


@dataclass(frozen=True)
class EffectiveSettings:
    """The effective value of everything that the planner may change or report."""

    cri: bool
    cdi: bool
    nri: bool
    nri_socket: str
    nri_connections: bool
    spec_dirs: list[str]
    default_runtime: str
    runtimes: Table

    def handlers_missing_from(self, other: EffectiveSettings) -> list[str]:
        return sorted(self.runtimes.keys() - other.runtimes.keys())


class Section(NamedTuple):
    """A plugin's table in one file."""

    file: ConfigFile
    plugin: str

    def get(self, *key: str) -> Any:
        return self.file.get("plugins", self.plugin, *key)


def _merge(base: Table, over: Table) -> Table:
    merged = dict(base)
    for name, value in over.items():
        both_tables = isinstance(value, dict) and isinstance(base.get(name), dict)
        merged[name] = _merge(base[name], value) if both_tables else value
    return merged


def _merged(sections: list[Section]) -> Table:
    return reduce(_merge, (section.get() for section in sections), {})


def _convert(sections: list[Section]) -> Table:
    """The old CRI table fills the gaps of the new one. Their handlers are not merged."""
    old = _merged([section for section in sections if section.plugin != CRI_V3])
    new = _merged([section for section in sections if section.plugin == CRI_V3])
    return {**old, **new, "containerd": {**old.get("containerd", {}), **new.get("containerd", {})}}


@dataclass(frozen=True)
class ContainerdConfig:
    files: list[ConfigFile]
    release: ContainerdRelease

    def version(self, file: ConfigFile) -> int:
        """The config version by which a file's plugin tables are read."""
        stated = [each.get("version") or 0 for each in self.files]
        if self.release.major < 2:
            return next((version for version in reversed(stated) if version), 1)
        if self.release < (2, 3):
            return next((version for version in reversed(stated) if version > 1), 3)
        return file.get("version") or 1

    def short_names(self, file: ConfigFile) -> bool:
        """Whether `cri` names the CRI plugin in a file."""
        return (self.version(file) if self.release.major < 2 else file.get("version") or 1) == 1

    def cri_names(self, file: ConfigFile) -> list[str]:
        """The tables of a file that configure the CRI runtime, the usual one first."""
        if self.release.major < 2:
            return ["cri"] if self.short_names(file) else [CRI_V2]
        if self.version(file) > 2:
            return [CRI_V3]
        return ["cri", CRI_V2, CRI_V3] if self.short_names(file) else [CRI_V2, CRI_V3]

    def nri_name(self, file: ConfigFile) -> str:
        return "nri" if self.release.major < 2 and self.short_names(file) else NRI

    def cri_switches(self, file: ConfigFile) -> list[str]:
        """The entries of a file's `disabled_plugins` that turn CRI off."""
        if self.release.major > 1:
            return ["cri", CRI_V2, CRI_V3, IMAGES]
        return ["cri", *self.cri_names(file)]

    def _in_effect(self, sections: list[Section]) -> list[Section]:
        """In 1.x, the last file to name a plugin replaces its whole table."""
        present = [section for section in sections if section.get() is not None]
        return present[-1:] if self.release.major < 2 else present

    def _cri_sections(self) -> list[Section]:
        """From the weakest to the strongest."""
        sections = self._in_effect([Section(f, name) for f in self.files for name in self.cri_names(f)])
        return sorted(sections, key=lambda s: s.plugin == CRI_V3) if self.release < (2, 3) else sections

    def _nri_sections(self) -> list[Section]:
        return self._in_effect([Section(file, self.nri_name(file)) for file in self.files])

    def cri_home(self, key: Key) -> Section:
        """Where a CRI key has to be written to take effect."""
        root = self.files[0]
        return _home(self._cri_sections(), key) or Section(root, self.cri_names(root)[0])

    def nri_home(self, key: Key) -> Section:
        root = self.files[0]
        return _home(self._nri_sections(), key) or Section(root, self.nri_name(root))

    def nri_validator(self) -> Table:
        return dict(_merged(self._nri_sections()).get("default_validator", {}))

    def cri_table(self) -> Table:
        sections = self._cri_sections()
        if self.release < (2, 3):
            return _convert(sections)
        return reduce(_merge, (_convert([s for s in sections if s.file is file]) for file in self.files))

    def plugin_table(self, plugin: str) -> Table:
        """The sum of the tables that the files have for a plugin."""
        return _merged(self._in_effect([Section(file, plugin) for file in self.files]))

    def settings(self) -> EffectiveSettings:
        cri, modern = self.cri_table(), self.release.major > 1
        disabled = [(file, name) for file in self.files for name in file.get("disabled_plugins") or ()]
        cri_on = not any(name in self.cri_switches(file) for file, name in disabled)
        nri_loads = not any(name == self.nri_name(file) for file, name in disabled)
        nri = _merged(self._nri_sections())
        capable = cri_on and self.release >= (1, 7)
        built_in = {"runc": {"runtime_type": RUNC_SHIM}}
        runtimes = cri["containerd"].get("runtimes", built_in)
        return EffectiveSettings(
            cri=cri_on,
            # 2.4 has no such switch any more.
            cdi=capable and (self.release >= (2, 4) or cri.get("enable_cdi", modern)),
            nri=capable and nri_loads and not nri.get("disable", not modern),
            nri_socket=nri.get("socket_path") or NRI_SOCKET,
            nri_connections=not nri.get("disable_connections"),
            spec_dirs=cri.get("cdi_spec_dirs", ["/etc/cdi", SPEC_DIR]),
            default_runtime=cri["containerd"].get("default_runtime_name", "runc"),
            runtimes=_merge(built_in, runtimes) if modern else runtimes,
        )


def _home(sections: list[Section], key: Key) -> Section | None:
    setters = [section for section in sections if section.get(*key) is not None]
    return setters[-1] if setters else next(iter(sections), None)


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


def _check(file: ConfigFile, release: ContainerdRelease) -> None:
    for fault in _faults((), file.get(), _SCHEMA):
        raise GpunodeError(f"In {file.path}, {fault}.")
    version = file.get("version") or 0
    if version < 0 or (version > release.newest_config and release.is_known):
        raise GpunodeError(
            f"{file.path} has version = {file.get('version')}, and containerd {release} reads versions 1 to "
            f"{release.newest_config}. Use a config written for this release, or upgrade containerd."
        )


def load(snapshot: Snapshot, release: ContainerdRelease) -> list[ConfigFile]:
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
