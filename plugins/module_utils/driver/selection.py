"""Selects the driver's version and packages for a node, and says which of them it lacks."""

from __future__ import annotations

import shutil
from collections.abc import Mapping
from dataclasses import replace

from ..base.errors import GpunodeError
from ..base.process import search_path
from ..host.changes import Changes
from ..packages import family
from ..packages.model import Order, Package, PackageManager
from . import catalog, choice, dkms, fabric
from .choice import Choice
from .journal import InstalledDriver
from .modules import Module
from .request import DKMS
from .survey import DriverSurvey


class PackageSelection:
    def __init__(
        self,
        changes: Changes,
        manager: PackageManager,
        node: DriverSurvey,
        choice: Choice,
        serial: int | None,
    ) -> None:
        """`serial` is that of the key which has to have signed the modules, if any has to."""
        self.changes, self.manager, self.node, self.serial = changes, manager, node, serial
        self.choice, self.settled = choice, choice.family
        self.version: str | None = None
        self.kernels = node.kernels
        """Those that get the driver."""

    @property
    def module(self) -> Module:
        return Module(self.version or "", self.choice.kind.modules)

    @property
    def lacking(self) -> bool:
        """Whether any package has to change."""
        wanted, present = self.choice.family, self.node.packages
        half_done = any(map(wanted.covers, self.unconfigured(present)))
        return bool(family.missing(wanted, present, self.version) or half_done or self.absent_programs())

    def settle(self, switching: bool) -> None:
        """Choose the version. In check mode it may stay unknown."""
        changes, present, enabler = self.changes, self.node.packages, self.choice.enabler
        if enabler and enabler not in present:
            changes.note("packages", "", enabler)
            if changes.check_mode:
                return
            self.manager.add(changes, [enabler])
        if self.choice.version is None:
            self._find_branch()
        # A kernel that the old driver does not build for is left half installed. The new one fixes that.
        excused = [
            name for name in present if switching and name.startswith(("linux-image-", "linux-headers-"))
        ]
        self._take(
            family.settle(changes, self.manager, self.choice.family, present, self.choice.version, excused)
        )

    def keep_to(self, driver: InstalledDriver) -> None:
        """For a rollback: that version, with only the packages and kernels that it had."""
        self._take(driver.version)
        wanted = self.choice.family
        packages, extras, optional = (
            tuple(name for name in names if name in driver.packages)
            for names in (wanted.packages, wanted.extras, wanted.optional)
        )
        kept = replace(wanted, packages=packages or wanted.packages, extras=extras, optional=optional)
        self.choice = replace(self.choice, family=kept)
        self.kernels = (
            tuple(kernel for kernel in self.kernels if kernel in driver.kernels) or self.kernels[:1]
        )
        self.manager.pin(self.changes, self.choice.family, driver.version)

    def unbuilt(self) -> list[str]:
        return [kernel for kernel in self.kernels if not self.fits(self.node.on_disk[kernel])]

    def fits(self, module: Module | None) -> bool:
        return module is not None and module == self.module and self.serial in (None, module.key_serial)

    def build_tools(self, may_reboot: bool, *, fresh: bool) -> list[str]:
        """Mirrors drop an old kernel's headers. With a reboot, those of the next kernel will do."""
        if self.choice.kind.build != DKMS or not self.unbuilt():
            return []
        changes, manager, unbuilt = self.changes, self.manager, self.unbuilt()
        try:
            return [
                *manager.build_tools(changes, unbuilt, fresh=fresh),
                *dkms.lacking(changes, manager, self.node, self.choice.kind, unbuilt, fresh=fresh),
            ]
        except GpunodeError:
            if not self.give_up_running_kernel(may_reboot):
                raise
        return self.build_tools(may_reboot, fresh=fresh)

    def kernel_modules(self, *, fresh: bool) -> list[str]:
        """The packages with the kernel's own modules that this board needs and lacks."""
        sure = fresh or self.choice.family.bundled
        return fabric.packages(self.changes, self.node, self.kernels, fresh=sure)

    def forecast(self, may_reboot: bool) -> Order | None:
        """All that `stage` and `apply` would install, as one order."""
        more = [*self.build_tools(may_reboot, fresh=True), *self.kernel_modules(fresh=True)]
        more += self.fallbacks().values()
        if not (self.version and (self.lacking or more)):
            return None
        order = self.order(self.node.packages)
        return replace(order, others=(*(it for it in order.others if it not in self.node.packages), *more))

    def absent_programs(self) -> dict[str, str]:
        programs = self.choice.fallbacks
        return {name: programs[name] for name in programs if not shutil.which(name, path=search_path())}

    def fallbacks(self) -> dict[str, str]:
        """For each program that is absent, the package that has it at the driver's version."""
        absent = self.absent_programs()
        offered = self.manager.offered([*absent, *absent.values()], self.choice.family.repository)
        return catalog.fallback_packages(absent, self.module.version, offered)

    def give_up_running_kernel(self, may_reboot: bool) -> bool:
        running, *upcoming = self.node.kernels
        wanted = self.choice.family
        # The signed modules that follow a flavour bring their kernel.
        arrives = any(catalog.holds_modules(name) for name in wanted.companions)
        if not (may_reboot and (upcoming or arrives) and running in self.kernels):
            return False
        extras = tuple(name for name in wanted.extras if not name.endswith(f"-{catalog.in_names(running)}"))
        self.choice, self.kernels = (
            replace(self.choice, family=replace(wanted, extras=extras)),
            tuple(upcoming),
        )
        return True

    def unconfigured(self, present: Mapping[str, Package]) -> list[str]:
        return [
            name for name in self.changes.record.packages if name in present and not present[name].configured
        ]

    def installed_members(self, present: Mapping[str, Package]) -> list[str]:
        return choice.installed(self.choice.family, present, self.changes.record.holds)

    def order(self, present: Mapping[str, Package]) -> Order:
        wanted, found = self.choice.family, self.installed_members(present)
        offered = self.manager.offered(choice.loose(wanted, found), wanted.repository)
        order = choice.order(wanted, self.module.version, found, offered)
        return replace(order, renewed=choice.renewed(wanted, self.module.version, present))

    def _find_branch(self) -> None:
        """Take the distribution's newest branch, and its names for the fabric's packages."""
        core = replace(self.settled, packages=self.choice.core, extras=())
        if newest := family.newest(self.changes, self.manager, core, self.node.packages):
            self.choice = self.choice.at_branch(newest.partition(".")[0])
            self.settled = self.choice.family
            if self.choice.problems:
                raise GpunodeError(" ".join(self.choice.problems))

    def _take(self, version: str | None) -> None:
        self.version = version
        if version:
            named = catalog.named_by_version(self.node.system, self.choice.kind, version, self.kernels)
            self.choice = replace(
                self.choice, family=replace(self.settled, extras=self.settled.extras + named)
            )
