"""The transaction in progress, written down so that the next run can finish a killed one.

rpm enters a package in its database before it runs its scripts, and erases the old versions last.
Nothing in the database tells whether a script ran.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from ...base import stored
from ...base.files import write_atomically
from ...base.paths import STATE_FILE
from .rpm import Rpm

FILE = STATE_FILE.with_name("dnf-transaction.json")


@dataclass(frozen=True)
class PendingTransaction:
    incoming: tuple[Rpm, ...]
    removed: tuple[str, ...]
    ours: tuple[str, ...]
    """The names that are new or belong to the family, unlike the system's upgraded libraries."""
    resumed: bool = False

    def began(self, present: Collection[Rpm]) -> bool:
        return self.resumed or any(build in present for build in self.incoming)

    def doubtful(self, present: Sequence[Rpm]) -> list[Rpm]:
        """The builds that rpm has entered, and that must be installed again."""
        twice = {build.name for build in duplicates(present)}
        return [build for build in self.incoming if build in present and build.name in {*self.ours, *twice}]

    def without(self, names: Collection[str]) -> PendingTransaction:
        return replace(self, incoming=tuple(build for build in self.incoming if build.name not in names))


def duplicates(present: Sequence[Rpm]) -> list[Rpm]:
    """The builds that stand beside another of the same package, as an unfinished upgrade leaves them."""
    builds: dict[tuple[str, str], list[Rpm]] = {}
    for build in present:
        if not build.side_by_side:
            builds.setdefault((build.name, build.architecture), []).append(build)
    return [build for group in builds.values() if len(group) > 1 for build in group]


def read() -> PendingTransaction | None:
    return stored.read(FILE, _entry, "Fix what `dnf check` reports, and delete it.")


def _entry(fields: dict[str, Any]) -> PendingTransaction:
    incoming = tuple(Rpm(**build) for build in fields["incoming"])
    return PendingTransaction(incoming, tuple(fields["removed"]), tuple(fields["ours"]), fields["resumed"])


def write(entry: PendingTransaction) -> None:
    write_atomically(FILE, stored.render(asdict(entry)))


def clear() -> None:
    FILE.unlink(missing_ok=True)
