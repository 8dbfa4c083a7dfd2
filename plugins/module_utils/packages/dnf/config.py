"""dnf's settings and repositories, read from its files: dnf itself writes logs and caches when asked."""

from __future__ import annotations

import configparser
import re
from collections.abc import Mapping
from pathlib import Path

from ...base.errors import GpunodeError
from ...base.files import read_text
from ...host.system import System

ETC = Path("/etc")


def sections(path: Path) -> dict[str, dict[str, str]]:
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    try:
        parser.read_string(read_text(path) or "")
    except configparser.Error:
        # dnf passes over a repository file that it cannot parse, and reports its other files itself.
        return {}
    return {name: dict(parser[name]) for name in parser.sections()}


def main() -> dict[str, str]:
    return sections(ETC / "dnf/dnf.conf").get("main", {})


def is_on(settings: Mapping[str, str], option: str, default: bool = True) -> bool:
    return settings.get(option, str(default)).lower() in ("1", "yes", "true", "on")


def words(value: str) -> list[str]:
    return value.replace(",", " ").split()


def directories(option: str, *defaults: str) -> list[Path]:
    return [Path(directory) for directory in words(main().get(option, ""))] or [
        ETC / name for name in defaults
    ]


def repository_directories() -> list[Path]:
    return directories("reposdir", "yum.repos.d", "yum/repos.d", "distro.repos.d")


def plugin_directories() -> list[Path]:
    return directories("pluginconfpath", "dnf/plugins")


def cache() -> Path:
    return Path(main().get("cachedir", "/var/cache/dnf"))


def serving(url: str, system: System) -> dict[str, dict[str, str]]:
    """The settings of each enabled repository at this URL, by its ID."""
    values = dict.fromkeys(("arch", "basearch"), system.architecture)
    values.update(dict.fromkeys(("releasever", "releasever_major"), system.major))
    for file in filter(Path.is_file, [*ETC.glob("yum/vars/*"), *ETC.glob("dnf/vars/*")]):
        values[file.name] = (read_text(file) or "").partition("\n")[0]

    def expand(text: str) -> str:
        return re.sub(r"\$\{(\w+)\}|\$(\w+)", lambda name: values.get(name[1] or name[2], name[0]), text)

    files = [file for directory in repository_directories() for file in sorted(directory.glob("*.repo"))]
    return {
        expand(name): settings
        for file in (ETC / "dnf/dnf.conf", *files)
        for name, settings in sections(file).items()
        if is_on(settings, "enabled")
        and url.rstrip("/") in (base.rstrip("/") for base in words(expand(settings.get("baseurl", ""))))
    }


def module_file(module: str) -> Path:
    return ETC / f"dnf/modules.d/{module}.module"


def enabled_stream(module: str) -> str | None:
    state = sections(module_file(module)).get(module, {})
    return state.get("stream") if state.get("state") == "enabled" else None


def lock_list() -> Path:
    return Path(_versionlock().get("locklist", ETC / "dnf/plugins/versionlock.list"))


def require_versionlock_on() -> None:
    if not is_on(main(), "plugins"):
        fix = f"Set plugins=1 in {ETC}/dnf/dnf.conf"
    elif not is_on(_versionlock(), "enabled"):
        fix = f"Set enabled=1 in {plugin_directories()[-1]}/versionlock.conf"
    else:
        return
    raise GpunodeError(f"dnf's versionlock plugin is off, so an upgrade could move NVIDIA's packages. {fix}.")


def _versionlock() -> dict[str, str]:
    files = (sections(directory / "versionlock.conf").get("main", {}) for directory in plugin_directories())
    return {option: value for settings in files for option, value in settings.items()}
