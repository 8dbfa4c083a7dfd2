"""Finding the modprobe.d rules and kernel parameters that keep a module from loading.

A blacklist by itself is none of them. It stops loading through an alias, as udev does, and our units
load the modules by name.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from ..base.files import read_text

# kmod's order. Of several files with one name, it reads only the first.
_DIRECTORIES = ("etc", "run", "usr/local/lib", "usr/lib", "lib")
_LOAD_NOTHING = {"", ":", "true", "false", "exit", "echo", "logger"}


@dataclass(frozen=True)
class ModprobeRule:
    origin: str
    command: str
    pattern: str
    rest: str
    text: str

    def covers(self, module: str) -> bool:
        return fnmatchcase(module, self.pattern)


def problems(modules: Sequence[str], root: Path = Path("/")) -> list[str]:
    """One for each module that `modprobe` would not load, now or at the next boot."""
    command_line = (read_text(root / "proc/cmdline") or "").replace('"', "").partition(" -- ")[0].split()
    rules = list(_rules(root))
    for name in _listed(command_line, "modprobe.blacklist"):
        origin = "The kernel's command line"
        rules.append(ModprobeRule(origin, "blacklist", _canonical(name), "", f"modprobe.blacklist={name}"))
    found = []
    for module in modules:
        if module in _listed(command_line, "module_blacklist"):
            found.append(
                f"The kernel's command line has {module} in module_blacklist, so the kernel refuses that "
                "module. Take it out in the boot loader's config, and reboot."
            )
        elif rule := _blocking(module, rules):
            found.append(
                f"{rule.origin} has `{rule.text}`, so the kernel module {module} cannot be loaded, now or at "
                "the next boot. Remove that rule, and rebuild the initramfs, which may have a copy. On a "
                "laptop with Ubuntu, `prime-select nvidia` does both."
            )
    return found


def _blocking(module: str, rules: Sequence[ModprobeRule]) -> ModprobeRule | None:
    aliases = [rule for rule in rules if rule.command == "alias" and rule.covers(module)]
    # An alias such as nvidia-current is the same driver under a distribution's name.
    if astray := [rule for rule in aliases if not _target(rule).startswith(module.partition("_")[0])]:
        return astray[0]
    targets = [_target(rule) for rule in aliases]
    blacklists = {rule.pattern: rule for rule in rules if rule.command == "blacklist"}
    if targets and all(target in blacklists for target in targets):
        return blacklists[targets[0]]
    name = targets[0] if targets else module
    install = next((rule for rule in rules if rule.command == "install" and rule.covers(name)), None)
    return install if install and _loads_nothing(install.rest) else None


def _loads_nothing(shell_command: str) -> bool:
    """Any other command, such as one that wraps `modprobe --ignore-install`, is taken to load the module."""
    steps = re.split(r"[;&|]", re.sub(r"""\s#.*|"[^"]*"|'[^']*'|\d?>&\d""", "", shell_command))
    return all(Path((step.split() or [""])[0]).name in _LOAD_NOTHING for step in steps)


def _rules(root: Path) -> Iterator[ModprobeRule]:
    files: dict[str, Path] = {}
    for directory in _DIRECTORIES:
        for file in (root / directory / "modprobe.d").glob("[!.]*.conf"):
            if not file.is_dir():
                files.setdefault(file.name, file)
    for _, file in sorted(files.items()):
        for line in re.sub(r"\\\r?\n", "", read_text(file) or "").splitlines():
            command, pattern, rest = [*line.split(None, 2), "", "", ""][:3]
            if command == "blacklist" or (command in ("alias", "install") and rest):
                yield ModprobeRule(str(file), command, _canonical(pattern), rest, " ".join(line.split()))


def _listed(command_line: Sequence[str], parameter: str) -> list[str]:
    pairs = (word.partition("=") for word in command_line)
    return [name for key, _, names in pairs if _canonical(key) == parameter for name in names.split(",")]


def _target(alias: ModprobeRule) -> str:
    return _canonical(alias.rest.split()[0])


def _canonical(name: str) -> str:
    return name.replace("-", "_")
