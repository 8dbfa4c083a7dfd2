"""The handler `nvidia`: a copy of the one that ordinary pods get."""

from __future__ import annotations

from ....module_utils.runtime.containerd.live import essentials
from ..toml_document import Table
from .config_file import ConfigFile, Edit
from .effective import DEFAULT_NAME, RUNC_SHIM, RUNTIMES, Config


def _filled(table: Table) -> Table:
    """A table without the empty tables in it."""
    inner = {name: _filled(value) if isinstance(value, dict) else value for name, value in table.items()}
    return {name: value for name, value in inner.items() if value != {}}


def _but_cgroup_driver(handler: Table) -> Table:
    options = {name: v for name, v in handler.get("options", {}).items() if name.lower() != "systemdcgroup"}
    return {**handler, "options": options}


def is_our_handler(file: ConfigFile, edit: Edit) -> bool:
    """Once the admin has changed it, it is theirs. The usual sed over every SystemdCgroup does not count."""
    if edit.key[2:] != (*RUNTIMES, "nvidia"):
        return False
    return _but_cgroup_driver(file.get(*edit.key) or {}) == _but_cgroup_driver(edit.value)


def usual_default(config: Config) -> str:
    """The default handler, or the one that was the default until we made it nvidia."""
    for file in config.files:
        for edit in file.edits:
            if edit.key[2:] == DEFAULT_NAME and file.holds(edit):
                return str(edit.was or "runc")
    return config.settings().default_runtime


def nvidia_handler(config: Config, binary: str | None) -> Table:
    """Without a binary it runs the same one as its model."""
    runtimes = config.settings().runtimes
    models = [runtimes.get(name, {}) for name in (usual_default(config), "runc") if name != "nvidia"]
    model: Table = next((each for each in models if each.get("runtime_type") == RUNC_SHIM), {})
    options = dict(model.get("options", {}))
    if binary:
        options = {name: value for name, value in options.items() if name.lower() != "binaryname"}
        options["BinaryName"] = binary
    if not model:
        systemd = any(essentials(each)["SystemdCgroup"] for each in models)
        options["SystemdCgroup"] = systemd or config.cri_table().get("systemd_cgroup") is True
    return _filled({**model, "runtime_type": RUNC_SHIM, "options": options})
