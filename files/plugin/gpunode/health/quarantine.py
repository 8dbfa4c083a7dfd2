"""quarantine.json: the admin's orders. The commands write it, and the plugin only reads it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path

from ..module_utils.base import stored
from ..module_utils.base.errors import GpunodeError
from ..module_utils.base.files import version_of, write_atomically
from ..module_utils.base.locks import locked_directory

FILE = "quarantine.json"
_FIX = "Mend it, or delete it and quarantine those GPUs again."


@dataclass
class Orders:
    gpus: dict[str, str] = field(default_factory=dict)  # The reason for each quarantined UUID.
    released_faults: list[str] = field(default_factory=list)  # IDs of faults in health.json.


def read(state_dir: Path) -> Mapping[str, str]:
    """Reasons by UUID. Raises GpunodeError if the file cannot be used."""
    return read_orders(state_dir).gpus


def describe(reason: str) -> str:
    return f"Quarantined: {reason.rstrip('.')}." if reason else "Quarantined."


def read_orders(state_dir: Path) -> Orders:
    return stored.read(state_dir / FILE, _checked, _FIX) or Orders()


def _checked(document: dict[str, object]) -> Orders:
    gpus, released = document.pop("gpus", None), document.pop("released_faults", [])
    if document:
        raise ValueError(f"the key {min(document)!r} is unknown")
    if not isinstance(gpus, dict) or not all(
        uuid.startswith("GPU-") and isinstance(reason, str) for uuid, reason in gpus.items()
    ):
        raise ValueError("`gpus` must map GPU UUIDs to reasons")
    if not isinstance(released, list) or not all(isinstance(id, str) for id in released):
        raise ValueError("`released_faults` must be a list of texts")
    return Orders(gpus, released)


@contextmanager
def editing(state_dir: Path) -> Iterator[Orders]:
    """The orders, under a lock on their folder. They are written back if they were changed."""
    with locked_directory(state_dir):
        orders = read_orders(state_dir)
        before = asdict(orders)
        yield orders
        if asdict(orders) != before:
            write_atomically(state_dir / FILE, stored.render(asdict(orders)))


class Watch:
    """Follows the file for the plugin."""

    def __init__(self, state_dir: Path) -> None:
        self._path = state_dir / FILE
        self._version: object = object()
        self.orders: Orders | None = None  # The last that could be read.
        self.problem: str | None = None

    def look(self) -> bool:
        """Whether the orders or the problem have changed."""
        version, before = version_of(self._path), (self.orders, self.problem)
        if version == self._version and not self.problem:
            return False
        self._version = version
        try:
            self.orders, self.problem = read_orders(self._path.parent), None
        except GpunodeError as error:
            meanwhile = "no GPU is offered" if self.orders is None else "the quarantine stays as it was"
            self.problem = f"{error} Until then, {meanwhile}."
        return (self.orders, self.problem) != before
