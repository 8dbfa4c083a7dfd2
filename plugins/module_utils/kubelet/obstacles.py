"""The file by which gpunode-devices.service tells the device plugin why pods would not get their GPUs.

The plugin cannot ask the runtime itself, since that socket is as good as root.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ..base import stored
from ..base.components import DEVICES_UNIT
from ..base.files import write_atomically

# Whose pods an obstacle affects: those of a plugin with a CDI strategy, of one without, or of any.
CDI, TOOLKIT, ANY = "cdi", "toolkit", "any"


@dataclass(frozen=True)
class Obstacle:
    cause: str
    """A short, fixed name, for the metrics."""
    affects: str
    reason: str
    """Whole sentences, with the fix."""


def write(path: Path, obstacles: Iterable[Obstacle]) -> None:
    write_atomically(path, stored.render({"obstacles": [asdict(it) for it in obstacles]}))


def read(path: Path) -> tuple[Obstacle, ...]:
    """Empty where there is no file. Raises GpunodeError for a damaged or newer one."""
    return stored.read(path, _build, f"Run `systemctl restart {DEVICES_UNIT}`.") or ()


def _build(fields: dict[str, Any]) -> tuple[Obstacle, ...]:
    return tuple(
        Obstacle(str(it["cause"]), str(it["affects"]), str(it["reason"])) for it in fields["obstacles"]
    )
