"""The package manager of a system on which the collection installs nothing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NoReturn

from ..base.errors import GpunodeError
from ..host.system import INSTALLABLE, System
from .model import Package


class Unmanaged:
    """Lists no package and refuses every change. The driver and the toolkit are judged by their files."""

    def __init__(self, system: System) -> None:
        self._system = system

    def installed(self) -> dict[str, Package]:
        return {}

    def command(self, action: str, names: Sequence[str]) -> str:
        return f"{action} {' '.join(names)}"

    def _refuse(self, *arguments: object, **options: object) -> NoReturn:
        raise GpunodeError(
            f"gpunode.k8s cannot change packages on {self._system.distribution} {self._system.release}, only "
            f"on {INSTALLABLE}. Make that change with the system's own package manager."
        )

    require_sound = add_repository = refresh = offered = preview = pin = download = unpack = _refuse
    install = add = remove = blocked = release = hold = build_tools = _refuse
