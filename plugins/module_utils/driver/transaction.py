"""The driver's packages: staged and tried first, then installed and proved, or else put back."""

from __future__ import annotations

import shutil
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ..base.errors import GpunodeError
from ..base.process import search_path
from ..host.changes import Changes
from ..packages import family
from ..packages.model import Manager, Order, Package
from . import catalog, compilers, dkms, infiniband, kernels, members, modules
from .choice import Choice
from .journal import Installed
from .modules import Module
from .request import DKMS, PREFIX, VERSION
from .survey import Node


class Transaction:
    def __init__(
        self, changes: Changes, manager: Manager, node: Node, choice: Choice, serial: int | None
    ) -> None:
        """`serial` is that of the key which has to have signed the modules, if any has to."""
        self._changes, self._manager, self._node, self._serial = changes, manager, node, serial
        self.choice, self._settled = choice, choice.family
        self.version: str | None = None
        self.kernels = node.kernels
        """Those that get the driver."""

    @property
    def module(self) -> Module:
        return Module(self.version or "", self.choice.kind.modules)

    @property
    def lacking(self) -> bool:
        """Whether any package has to change."""
        wanted, present = self.choice.family, self._node.packages
        half_done = any(map(wanted.covers, self._unconfigured(present)))
        return bool(family.missing(wanted, present, self.version) or half_done or self._absent_programs())

    def settle(self, switching: bool) -> None:
        """Choose the version. In check mode it may stay unknown."""
        changes, present, enabler = self._changes, self._node.packages, self.choice.enabler
        if enabler and enabler not in present:
            changes.note("packages", "", enabler)
            if changes.check_mode:
                return
            self._manager.add(changes, [enabler])
        if self.choice.version is None:
            self._find_branch()
        # A kernel that the old driver does not build for is left half installed. The new one mends that.
        excused = [
            name for name in present if switching and name.startswith(("linux-image-", "linux-headers-"))
        ]
        self._take(
            family.settle(changes, self._manager, self.choice.family, present, self.choice.version, excused)
        )

    def keep_to(self, driver: Installed) -> None:
        """For the way back: that version, with only the packages and kernels that it had."""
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
        self._manager.pin(self._changes, self.choice.family, driver.version)

    def unbuilt(self) -> list[str]:
        return [kernel for kernel in self.kernels if not self._fits(self._node.on_disk[kernel])]

    def build_tools(self, may_reboot: bool, *, fresh: bool) -> list[str]:
        """Mirrors drop an old kernel's headers. With a reboot, those of the next kernel will do."""
        if self.choice.kind.build != DKMS or not self.unbuilt():
            return []
        changes, manager, unbuilt = self._changes, self._manager, self.unbuilt()
        try:
            return [
                *manager.build_tools(changes, unbuilt, fresh=fresh),
                *compilers.lacking(changes, manager, self._node, self.choice.kind, unbuilt, fresh=fresh),
            ]
        except GpunodeError:
            if not self._give_up_running_kernel(may_reboot):
                raise
        return self.build_tools(may_reboot, fresh=fresh)

    def kernel_modules(self, *, fresh: bool) -> list[str]:
        """The packages with the kernel's own modules that this board needs and lacks."""
        sure = fresh or self.choice.family.bundled
        return infiniband.packages(self._changes, self._node, self.kernels, fresh=sure)

    def forecast(self, may_reboot: bool) -> Order | None:
        """All that `stage` and `apply` would install, as one order."""
        more = [*self.build_tools(may_reboot, fresh=True), *self.kernel_modules(fresh=True)]
        more += self._fallbacks().values()
        if not (self.version and (self.lacking or more)):
            return None
        order = self._order(self._node.packages)
        return replace(order, others=(*(it for it in order.others if it not in self._node.packages), *more))

    def stage(self, may_reboot: bool, switching: bool, *, trial: bool) -> None:
        """All that can fail while the old driver, if one is to be replaced, goes on working."""
        incomplete = self.unbuilt() or infiniband.kernels_without(self._node, self.kernels)
        if incomplete and not family.missing(self._settled, self._node.packages, self.version):
            self._manager.refresh()
        tools = self.build_tools(may_reboot, fresh=True)
        if parts := self.kernel_modules(fresh=True):
            self._changes.note("kernel modules", "", "\n".join(parts))
            infiniband.install(self._changes, self._manager, parts)
            infiniband.require(self._node, self.kernels)
        if tools:
            self._changes.note("build tools", "", "\n".join(tools))
            self._add_tools(tools, switching)
        if self.choice.kind.build == DKMS and self._node.system.enterprise:
            compilers.enable_toolset(self._changes, self.unbuilt())
        if self.lacking and trial:
            files = self._download(may_reboot)
            if switching and self.choice.kind.build == DKMS:
                dkms.try_build(self._manager, files, self.module.version, self.kernels)

    def apply(self) -> None:
        """Install, and prove a module for each kernel: an install succeeds even where DKMS built nothing."""
        before, started = self._manager.installed(), time.time()
        try:
            if family.missing(self.choice.family, before, self.version) or self._unconfigured(before):
                self._changes.note("driver", "", self.choice.describe(self.version))
                family.note(self._changes, self.choice.family, before, self.version)
                self._manager.install(self._changes, self._order(before))
            self._add_fallbacks()
        except GpunodeError as error:
            errors = dkms.compiler_errors(since=started - 1)
            raise GpunodeError(
                f"Driver {self.version} does not build. {errors}" if errors else str(error)
            ) from error
        self._remove_stale(before)
        # A package of precompiled modules may have brought a kernel.
        upcoming = kernels.next_to_boot() if self.choice.kind.build != DKMS else []
        for kernel in dict.fromkeys([*self.kernels, *upcoming]):
            self._prove(kernel)

    def hold(self) -> None:
        if self.version:
            present = self._node.packages if self._changes.check_mode else None
            family.hold(self._changes, self._manager, self.choice.family, self.version, present)
            self._release_kernel(self.choice.family.companions)

    def remove_half_installed(self) -> None:
        """Those that this run added, as they would fail every later install."""
        present = self._manager.installed()
        if names := [name for name in self._unconfigured(present) if name not in self._node.packages]:
            self._manager.remove(self._changes, names)

    def remove_all_but(self, earlier: Sequence[str]) -> None:
        """Take a first install back, with its dependencies. A kernel that came with it stays."""
        added = set(self._changes.record.packages).intersection(self._manager.installed()).difference(earlier)
        covers = self.choice.family.covers
        names = [name for name in sorted(added) if covers(name) or not name.startswith(("linux-", "kernel"))]
        # What stays keeps its dependencies.
        while names and (
            needed := {it for it in self._manager.blocked(names) if it in names and not covers(it)}
        ):
            names = [name for name in names if name not in needed]
        self._release_kernel(())
        if names:
            self._manager.remove(self._changes, names)

    def _release_kernel(self, still_held: Sequence[str]) -> None:
        """Let the kernel be upgraded again, once no signed modules tie it to the driver."""
        covers, changes = self.choice.family.covers, self._changes
        if names := [name for name in changes.record.holds if not covers(name) and name not in still_held]:
            changes.note("held packages", "\n".join(names), "")
            if not changes.check_mode:
                self._manager.release(changes, names)

    def _find_branch(self) -> None:
        """Take the distribution's newest branch, and its names for the fabric's packages."""
        core = replace(self._settled, packages=self.choice.core, extras=())
        if newest := family.newest(self._changes, self._manager, core, self._node.packages):
            self.choice = self.choice.at_branch(newest.partition(".")[0])
            self._settled = self.choice.family
            if self.choice.problems:
                raise GpunodeError(" ".join(self.choice.problems))

    def _take(self, version: str | None) -> None:
        self.version = version
        if version:
            named = catalog.named_by_version(self._node.system, self.choice.kind, version, self.kernels)
            self.choice = replace(
                self.choice, family=replace(self._settled, extras=self._settled.extras + named)
            )

    def _absent_programs(self) -> dict[str, str]:
        programs = self.choice.fallbacks
        return {name: programs[name] for name in programs if not shutil.which(name, path=search_path())}

    def _fallbacks(self) -> dict[str, str]:
        """For each program that is absent, the package that has it at the driver's version."""
        absent = self._absent_programs()
        offered = self._manager.offered([*absent, *absent.values()], self.choice.family.repository)
        return catalog.fallback_packages(absent, self.module.version, offered)

    def _add_fallbacks(self) -> None:
        fallbacks = self._fallbacks()
        if gone := [name for name in self._absent_programs() if name not in fallbacks]:
            raise GpunodeError(
                f"The packages of driver {self.version} have not brought {', '.join(gone)}, and no other "
                f"is on offer at that version. Set another {VERSION}."
            )
        if fallbacks:
            self._changes.note("packages", "", "\n".join(fallbacks.values()))
            self._manager.add(self._changes, list(fallbacks.values()))

    def _download(self, may_reboot: bool) -> list[Path]:
        try:
            return self._manager.download(self._changes, self._order(self._manager.installed()))
        except GpunodeError as error:
            if self.choice.kind.build == DKMS:
                raise
            if not self._give_up_running_kernel(may_reboot):
                raise GpunodeError(
                    f"{error}\nA kernel's precompiled modules go with the driver of their day. Move to a "
                    "later kernel, which on Ubuntu takes only gpunode_allow_reboot: true. Or set "
                    f"{VERSION} to that driver, or set {PREFIX}build: dkms."
                ) from error
        return self._download(may_reboot)

    def _give_up_running_kernel(self, may_reboot: bool) -> bool:
        running, *upcoming = self._node.kernels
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

    def _unconfigured(self, present: Mapping[str, Package]) -> list[str]:
        return [
            name for name in self._changes.record.packages if name in present and not present[name].configured
        ]

    def _add_tools(self, tools: Sequence[str], switching: bool) -> None:
        try:
            self._manager.add(self._changes, tools)
        except GpunodeError:
            # The headers' script also builds the old driver, and may fail. They are there all the same.
            if not switching or self._manager.build_tools(self._changes, self.kernels, fresh=True):
                raise

    def _members(self, present: Mapping[str, Package]) -> list[str]:
        return members.installed(self.choice.family, present, self._changes.record.holds)

    def _order(self, present: Mapping[str, Package]) -> Order:
        wanted, found = self.choice.family, self._members(present)
        offered = self._manager.offered(members.loose(wanted, found), wanted.repository)
        order = members.order(wanted, self.module.version, found, offered)
        return replace(order, renewed=members.renewed(wanted, self.module.version, present))

    def _remove_stale(self, before: Mapping[str, Package]) -> None:
        """What we installed for another version or kind, and no conflict has removed."""
        present = self._manager.installed()
        ours = set(self._members(before)).intersection(present, self._changes.record.packages)
        stale = members.stale(self.choice, self.module.version, {name: present[name] for name in ours})
        if stale:
            self._changes.note("packages", "\n".join(stale), "")
            # Another's package may depend on one.
            with suppress(GpunodeError):
                self._manager.remove(self._changes, stale)

    def _fits(self, module: Module | None) -> bool:
        return module is not None and module == self.module and self._serial in (None, module.key_serial)

    def _prove(self, kernel: str) -> None:
        found = modules.on_disk(kernel)
        if not self._fits(found) and self.choice.kind.build == DKMS:
            self._changes.note(f"nvidia module for {kernel}", str(found or ""), self.module.version)
            dkms.rebuild(self.module.version, kernel)
            found = modules.on_disk(kernel)
        if self._fits(found):
            return
        if found == self.module:
            raise GpunodeError(
                f"DKMS did not sign the module for kernel {kernel} with the enrolled key, so Secure Boot "
                "would refuse it. It needs DKMS 3, openssl, and the headers' sign-file."
            )
        fix = "Remove the other module: `modinfo -n nvidia` names it."
        if self.choice.kind.build != DKMS:
            fix = f"Upgrade the kernel and its modules together and reboot, or set {PREFIX}build: dkms."
        raise GpunodeError(
            f"Kernel {kernel} would load {found or 'no NVIDIA module'}, not {self.module}. {fix}"
        )
