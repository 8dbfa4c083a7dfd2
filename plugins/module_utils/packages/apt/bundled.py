"""apt over a bundle's packages alone. The node's own sources and lists are neither read nor changed."""

from __future__ import annotations

from collections.abc import Sequence

from ...base.errors import GpunodeError
from ...host.changes import Changes
from ..model import Order
from ..offline_repository import OfflineRepository, require_harmless
from ..repository import Repository
from . import commands, kernels, private
from .manager import Apt


class BundledApt(Apt):
    def __init__(self, offline: OfflineRepository) -> None:
        self._offline = offline
        # The builder's apt has checked the signatures, and the manifest vouches for the index.
        private.use(offline.directory, f"deb [trusted=yes] copy:{offline.directory} ./\n", {})

    def refresh(self) -> str:
        return ""

    def preview(self, names: Sequence[str], repository: Repository | None) -> dict[str, set[str]] | None:
        return self.offered(names, None)

    def build_tools(self, changes: Changes, kernels: Sequence[str], *, fresh: bool) -> list[str]:
        try:
            return super().build_tools(changes, kernels, fresh=True)
        except GpunodeError as error:
            raise self._offline.no_headers(kernels) from error

    def incoming(self, order: Order) -> list[tuple[str, str]]:
        arguments = private.arguments(order, self._offline.directory)
        _, plan = kernels.completed(arguments, *commands.DESPITE_HOLDS)
        require_harmless(order, plan.removed)
        return list(plan.versions.items())
