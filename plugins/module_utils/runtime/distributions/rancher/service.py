"""The unit of k3s or RKE2, and the options that it starts with.

They come from systemd and not from /proc: k3s overwrites its command line, and may never have run.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ....host import unit_command
from . import options_file

UNIT_DIRECTORYS = [
    Path(top, "systemd/system") for top in ("/etc", "/run", "/usr/local/lib", "/usr/lib", "/lib")
]
CONFIG_ROOT = Path("/etc/rancher")
_SYSTEMD_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin"
_SHORT_FLAGS = {"c": "config", "d": "data-dir", "o": "write-kubeconfig"}
_SWITCHES = ("docker", "with-node-id", "disable-agent")
_VARIABLES = {"data-dir": "DATA_DIR", "node-name": "NODE_NAME", "write-kubeconfig": "KUBECONFIG_OUTPUT"}


class ServiceSetting(NamedTuple):
    value: str
    file: Path | None
    """None for a flag or a variable of the unit."""


@dataclass(frozen=True)
class RancherService:
    program: str
    unit: str
    executable: str
    arguments: tuple[str, ...]
    environment: dict[str, str]
    running: bool
    enabled: bool

    @property
    def is_server(self) -> bool:
        return "server" in self.arguments[:1]

    @property
    def search_path(self) -> str:
        return self.environment.get("PATH", _SYSTEMD_PATH)

    @property
    def config_file(self) -> Path:
        """For this one option, the variable beats the flag."""
        named = self._variable("CONFIG_FILE") or next(self._flags("config"), None)
        return Path("/", named) if named else CONFIG_ROOT / self.program / "config.yaml"

    @property
    def drop_in_directory(self) -> Path:
        return Path(f"{self.config_file}.d")

    @property
    def data_dir(self) -> Path:
        return Path("/", self.option("data-dir") or f"/var/lib/rancher/{self.program}")

    @property
    def files(self) -> list[Path]:
        """The config files, in the order in which they are read."""
        drop_ins = [
            path for path in self.drop_in_directory.glob("*") if path.suffix.lower() in (".yaml", ".yml")
        ]
        return [path for path in (self.config_file, *sorted(drop_ins)) if path.is_file()]

    def settings(self, name: str, without: Path | None = None) -> list[ServiceSetting]:
        """An option's values, the strongest last. A later file replaces or appends, and flags append."""
        found: list[ServiceSetting] = []
        for path in self.files:
            if path != without:
                for appends, values in options_file.read(path, name):
                    found = [*(found if appends else ()), *(ServiceSetting(value, path) for value in values)]
        found += [ServiceSetting(value, None) for value in self._flags(name)]
        fallback = self._variable(_VARIABLES[name]) if name in _VARIABLES else None
        return found or ([ServiceSetting(fallback, None)] if fallback else [])

    def option(self, name: str) -> str | None:
        return next((setting.value for setting in reversed(self.settings(name))), None) or None

    def switch(self, name: str) -> bool:
        return (self.option(name) or "").lower() in ("true", "t", "1", "yes", "y", "on")

    def _variable(self, suffix: str) -> str | None:
        return self.environment.get(f"{self.program.upper()}_{suffix}")

    def _flags(self, name: str) -> Iterator[str]:
        for word, following in zip(self.arguments, (*self.arguments[1:], "")):
            flag, equals, value = word.lstrip("-").partition("=")
            if word.startswith("-") and _SHORT_FLAGS.get(flag, flag) == name:
                yield value if equals else "true" if name in _SWITCHES else following


def installed(program: str) -> list[RancherService]:
    """k3s's installer can give a unit any name that starts with k3s."""
    units = {path.name for directory in UNIT_DIRECTORYS for path in directory.glob(f"{program}*.service")}
    services = (load(program, unit) for unit in sorted(units) if not unit.endswith("@.service"))
    return [service for service in services if service]


def load(program: str, unit: str) -> RancherService | None:
    """None unless the unit runs a server or an agent whose binary is still there."""
    command = unit_command.read(unit, "ActiveState", "UnitFileState")
    values = command.properties
    if not (command.executable and Path(command.executable).exists()):
        return None
    if not {"server", "agent"} & set(command.argv[1:2]):
        return None
    return RancherService(
        program,
        unit,
        command.executable,
        command.argv[1:],
        command.environment,
        running=values["ActiveState"] in ("active", "activating", "reloading"),
        enabled=values.get("UnitFileState", "").startswith("enabled"),
    )
