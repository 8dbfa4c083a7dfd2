"""One build of a package, as rpm and dnf name it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ..model import upstream


@dataclass(frozen=True)
class Rpm:
    name: str
    version: str
    """With its release, and with its epoch unless that is 0."""
    architecture: str

    def __str__(self) -> str:
        return f"{self.name}-{self.version}.{self.architecture}"

    @property
    def upstream(self) -> str:
        return upstream(self.version)

    @property
    def side_by_side(self) -> bool:
        """Whether several versions of it are meant to be installed at once."""
        return self.name.startswith("kernel") and not self.name.endswith(("-matched", "-headers"))


def parse(listing: str) -> list[Rpm]:
    """From lines of `name epoch:version-release architecture`. Plugins print other lines between them."""
    rows = re.findall(r"(?m)^(\S+) (\d+):(\S+) (\w+)$", listing)
    return [Rpm(name, rest if epoch == "0" else f"{epoch}:{rest}", arch) for name, epoch, rest, arch in rows]


def order(build: Rpm) -> list[int]:
    """Sorts one package's builds with one epoch, by the numbers in their versions."""
    return [int(number) for number in re.findall(r"\d+", build.version)]


def newest(builds: Iterable[Rpm]) -> Rpm:
    return max(builds, key=order)


def by_name(builds: Iterable[Rpm]) -> dict[str, Rpm]:
    """The newest of each. A 32-bit library stands behind its 64-bit twin."""
    groups: dict[str, list[Rpm]] = {}
    for build in sorted(builds, key=lambda build: build.architecture == "i686"):
        groups.setdefault(build.name, []).append(build)
    return {name: newest(group) for name, group in groups.items()}


def upstream_versions(names: Sequence[str], builds: Sequence[Rpm]) -> dict[str, set[str]]:
    return {name: {build.upstream for build in builds if build.name == name} for name in names}
