"""What dnf would do, read from the table that it prints before it asks."""

from __future__ import annotations

import re
from dataclasses import dataclass

from ...base.errors import GpunodeError
from ...base.process import last_lines
from .rpm import Rpm

_SECTION = re.compile(r"^(\w[^\n]*):\n((?: .*\n)+)", re.M)
# Name, architecture, version, repository and size. A long column pushes the rest to the next line.
_ROW = re.compile(r"^ (\S+)\s+(\w+)\s+(\S+-\S+)\s+\S+\s+\d", re.M)
_REPLACED = re.compile(r"^ +replacing +(\S+)\.\w+ ", re.M)
_COUNT = re.compile(r"^(?:Install|Upgrade|Downgrade|Remove) +(\d+) Package", re.M)
_KERNEL = re.compile(r"kernel(-(64k|rt|debug|uek|uek64k))*(-core|-uki-virt)?")


@dataclass(frozen=True)
class DnfPlan:
    incoming: tuple[Rpm, ...] = ()
    removed: tuple[str, ...] = ()
    modules: tuple[str, ...] = ()
    """Those whose default stream dnf enables on the way."""
    downgraded: tuple[str, ...] = ()

    @property
    def kernels(self) -> list[Rpm]:
        return [build for build in self.incoming if _KERNEL.fullmatch(build.name)]


def parse(output: str) -> DnfPlan:
    table, _, summary = output.partition("\nTransaction Summary\n")
    incoming: list[Rpm] = []
    erased: list[str] = []
    modules: list[str] = []
    downgraded: list[str] = []
    for title, body in _SECTION.findall(table):
        rows = [Rpm(name, version, architecture) for name, architecture, version in _ROW.findall(body)]
        if title.startswith(("Installing", "Upgrading", "Downgrading")):
            incoming += rows
            downgraded += [row.name for row in rows if title.startswith("Downgrading")]
        elif title.startswith("Removing"):
            erased += [row.name for row in rows]
        elif title == "Enabling module streams":
            modules += re.findall(r"(?m)^ (\S+)", body)
    if not summary or len(incoming) + len(erased) != sum(map(int, _COUNT.findall(summary))):
        raise GpunodeError(
            "dnf's plan is not in the form that dnf 4 prints, so it cannot be checked, and nothing was "
            f"installed. See whether a plugin or an alias changes dnf's output:\n{last_lines(output, 40)}"
        )
    replaced = set(_REPLACED.findall(table)) - {build.name for build in incoming}
    return DnfPlan(tuple(incoming), tuple(sorted({*erased, *replaced})), tuple(modules), tuple(downgraded))
