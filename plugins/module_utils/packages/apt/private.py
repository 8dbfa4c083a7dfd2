"""Runs apt with other sources than the machine's, such as a bundle's."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from ...base.errors import GpunodeError
from ...base.process import last_lines, run
from ...host.changes import Changes
from ..model import Order, upstream
from ..offline_repository import OfflineRepository, require_harmless
from ..repository import Repository
from . import commands, kernels
from .manager import Apt

_MAIN = Path("/etc/apt/apt.conf")


def use(directory: Path, sources: str, more: Mapping[str, str]) -> None:
    """From here on, every apt of this process sees only these sources. Its lists are in the directory."""
    (directory / "lists/partial").mkdir(parents=True, exist_ok=True)
    (directory / "sources.list").write_text(sources)
    settings = {
        "Dir::Etc::sourcelist": f"{directory}/sources.list",
        "Dir::Etc::sourceparts": "/dev/null",
        "Dir::State::lists": f"{directory}/lists",
        "Dir::Cache::pkgcache": "",
        "Dir::Cache::srcpkgcache": "",
        "APT::Sandbox::User": "root",
        "Acquire::Languages": "none",
        "APT::Default-Release": "",
        "Dir::Log::Planner": "",
        **more,
    }
    # The machine's hooks would go to the network, or take these lists for its own.
    hooks = ("Pre-Invoke", "Post-Invoke", "Post-Invoke-Success", "Post-Invoke-Stats")
    text = "".join(f'{name} "{value}";\n' for name, value in settings.items())
    # apt reads APT_CONFIG first and its main file last, so ours outlasts the machine's own settings.
    theirs = f'#include "{_MAIN}";\n' if _MAIN.is_file() and "Dir" not in more else ""
    (directory / "first.conf").write_text(f'{text}Dir::Etc::main "{directory}/last.conf";\n')
    (directory / "last.conf").write_text(
        theirs + text + "".join(f"#clear APT::Update::{it};\n" for it in hooks)
    )
    os.environ["APT_CONFIG"] = f"{directory}/first.conf"
    done = run(["apt-get", "update", "--error-on=any"], check=False, timeout=1800)
    if done.returncode != 0:
        raise GpunodeError(f"apt cannot read a repository:\n{last_lines(done.stderr, 8)}")


def arguments(order: Order, directory: Path) -> list[str]:
    """For `apt-get install`, with a pin in place of the machine's."""
    (directory / "pin").write_text(commands.pin(order.family, order.version))
    exact = [
        f"{name}={version}"
        for name, offered in commands.offered(order.members).items()
        for version in [it for it in offered if upstream(it) == order.version][:1]
    ]
    pins = [
        f"--option=Dir::Etc::Preferences={directory}/pin",
        "--option=Dir::Etc::PreferencesParts=/dev/null",
    ]
    return commands.newest_fitting([*pins, *exact, *order.others], order.renewed)


class BundledApt(Apt):
    """apt over a bundle's packages alone. The node's own sources and lists are neither read nor changed."""

    def __init__(self, offline: OfflineRepository) -> None:
        self._offline = offline
        # The builder's apt has checked the signatures, and the manifest vouches for the index.
        use(offline.directory, f"deb [trusted=yes] copy:{offline.directory} ./\n", {})

    def refresh(self) -> str:
        return ""

    def preview(self, names: Sequence[str], repository: Repository | None) -> dict[str, set[str]] | None:
        return self.offered(names, None)

    def build_tools(self, changes: Changes, kernels: Sequence[str], *, fresh: bool) -> list[str]:
        with self._offline.needing_headers(kernels):
            return super().build_tools(changes, kernels, fresh=True)

    def incoming(self, order: Order) -> list[tuple[str, str]]:
        _, plan = kernels.completed(arguments(order, self._offline.directory), *commands.DESPITE_HOLDS)
        require_harmless(order, plan.removed)
        return list(plan.versions.items())
