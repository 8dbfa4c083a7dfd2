"""dnf over a bundle's packages alone. The node's own repositories and cache are neither read nor changed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ...base.errors import GpunodeError
from ...host.changes import Changes
from ...host.system import System
from ..model import Order
from ..offline_repository import OfflineRepository, require_harmless
from ..repository import Repository
from . import locks, orders
from .manager import Dnf

_ID = "gpunode-bundle"


class BundledDnf(Dnf):
    def __init__(self, system: System, offline: OfflineRepository) -> None:
        self._offline, directory = offline, offline.directory
        # The builder has checked the signatures, and the manifest vouches for the index.
        (directory / "bundle.repo").write_text(
            f"[{_ID}]\nname={_ID}\nbaseurl=file://{directory}\ngpgcheck=0\nrepo_gpgcheck=0\nmodule_hotfixes=1\n"
        )
        private = ["cachedir", *(["logdir", "persistdir"] if offline.check_mode else [])]
        options = [f"--setopt=reposdir={directory}", *(f"--setopt={it}={directory}/{it}" for it in private)]
        # The plugin of RHEL would ask its server.
        super().__init__(system, [*options, f"--repo={_ID}", "--disableplugin=subscription-manager"])

    def preview(self, names: Sequence[str], repository: Repository | None) -> dict[str, set[str]] | None:
        return self.offered(names, None)

    def build_tools(self, changes: Changes, kernels: Sequence[str], *, fresh: bool) -> list[str]:
        try:
            return super().build_tools(changes, kernels, fresh=True)
        except GpunodeError as error:
            raise self._offline.no_headers(kernels) from error

    def incoming(self, order: Order) -> list[tuple[str, str]]:
        present = self.installed()
        others = tuple(name for name in (*order.others, locks.PLUGIN) if name not in present)
        arguments = orders.arguments(self._dnf, replace(order, others=others))
        plan = self._dnf.plan(["--disableplugin=versionlock", "--allowerasing", *arguments])
        require_harmless(order, plan.removed, plan.downgraded)
        return [(build.name, build.version) for build in plan.incoming]
