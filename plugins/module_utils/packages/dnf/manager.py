"""dnf 4 behind the contract of packages.model, over the node's repositories or over a bundle."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ...host.changes import Changes
from ...host.system import System
from ..model import Family, Order, Package
from ..offline_repository import OfflineRepository, require_harmless
from ..repository import Repository
from . import commands, headers, locks, rpm, transaction
from . import repository as repo_file

_ID = "gpunode-bundle"


class Dnf:
    def __init__(self, system: System, options: Sequence[str] = ()) -> None:
        self._system = system
        self._dnf = commands.DnfSession(system.architecture, options)
        self._listed: dict[str, Package] = {}

    def installed(self) -> dict[str, Package]:
        present, entry = commands.installed(), transaction.read()
        unsound = {build.name for build in transaction.duplicates(present)}
        if entry and entry.began(present):
            unsound.update(build.name for build in entry.incoming)
        lines = {lock.line for lock in locks.parse(locks.read())}
        self._listed = {
            name: Package(build.version, held=locks.hold(build) in lines, configured=name not in unsound)
            for name, build in rpm.by_name(present).items()
        }
        return self._listed

    def command(self, action: str, names: Sequence[str]) -> str:
        verb = "remove --noautoremove" if action == "remove" else action
        return " ".join(["dnf", verb, *(f"'{name}'" if " " in name else name for name in names)])

    def require_sound(self, present: Mapping[str, Package], ours: Collection[str]) -> None:
        """dnf leaves alone what a transaction does not touch, however broken that is."""

    def add_repository(self, changes: Changes, repository: Repository) -> bool:
        moved = repo_file.ensure(changes, repository, self._system)
        if moved:
            self._dnf.unsettle()
        return moved

    def refresh(self) -> str:
        return self._dnf.refresh()

    def offered(self, names: Sequence[str], repository: Repository | None) -> dict[str, set[str]]:
        return rpm.upstream_versions(names, self._dnf.available(names, self._sources(repository)))

    def preview(self, names: Sequence[str], repository: Repository | None) -> dict[str, set[str]] | None:
        # The distribution's own lists are too large to fetch and throw away.
        if repository is None:
            return None
        with repository.ca_file() as ca:
            builds = commands.preview(repository.url, self._sources(repository) or (), names, ca)
        return None if builds is None else rpm.upstream_versions(names, builds)

    def pin(self, changes: Changes, family: Family, version: str) -> None:
        repo_file.require_versionlock_on()
        # A listing takes rpm long, and the caller has just had one.
        listed = self._listed.get(locks.PLUGIN)
        if not ((listed and listed.configured) or self._has(locks.PLUGIN)):
            self._add_helper(changes, locks.PLUGIN)
        text, holds = locks.read(), changes.record.holds
        locks.save(changes, locks.pinned(text, family, version, holds))
        theirs, names = locks.others(text, holds), set(locks.members(family, holds))
        # dnf admits what any one of a package's lines admits.
        if wider := [lock.line for lock in theirs if lock.name in names and lock.version != version]:
            changes.warn(
                f"{repo_file.lock_list()} lets `dnf upgrade` move packages away from {version}. "
                f"Delete these lines: {', '.join(wider)}."
            )

    def download(self, changes: Changes, order: Order) -> list[Path]:
        with transaction.resolved(changes, self._dnf, order, self._sources(order.family.repository)) as found:
            self._dnf.download(found.arguments)
        return self._dnf.files(found.plan.incoming)

    def unpack(self, file: Path, directory: Path) -> None:
        commands.unpack(file, directory)

    def install(self, changes: Changes, order: Order) -> None:
        with transaction.resolved(changes, self._dnf, order, self._sources(order.family.repository)) as found:
            # `dnf install` cannot remove by name. What depends on these moves on in the transaction.
            commands.erase((it for it in commands.installed() if it.name in order.displaced), "--nodeps")
            transaction.release(changes, order.displaced)
            transaction.commit(changes, self._dnf, found, order.family.covers)
        self._mention_stream(changes, order.family)

    def add(self, changes: Changes, names: Sequence[str]) -> None:
        transaction.finish_interrupted(changes, self._dnf)
        # dnf would upgrade those that are there.
        present = rpm.by_name(commands.installed())
        if wanted := [name for name in names if name not in present]:
            found = transaction.resolve(self._dnf, wanted, (), ())
            transaction.commit(changes, self._dnf, found, lambda name: False)

    def remove(self, changes: Changes, names: Sequence[str]) -> None:
        commands.erase(build for build in commands.installed() if build.name in names or str(build) in names)
        if entry := transaction.read():
            transaction.write(entry.without(names))
        transaction.release(changes, names)

    def blocked(self, names: Sequence[str]) -> set[str]:
        providers = commands.blocking(names)
        return {name for name in names if any(name in (it.name, str(it)) for it in providers)}

    def release(self, changes: Changes, names: Sequence[str]) -> None:
        transaction.release(changes, names)

    def hold(self, changes: Changes, family: Family, names: Sequence[str]) -> None:
        present = rpm.by_name(commands.installed())
        builds = [present[name] for name in names]
        locks.save(changes, locks.holding(locks.read(), builds, family.companions))

    def build_tools(self, changes: Changes, kernels: Sequence[str], *, fresh: bool) -> list[str]:
        bare = headers.without_headers(kernels)
        dkms = [] if self._has("dkms") else ["dkms"]
        if not fresh:
            return [*map(headers.capability, bare), *dkms]
        packages = [headers.for_kernel(self._dnf, kernel) for kernel in bare]
        if dkms and not self._dnf.available(dkms):
            self._add_epel(changes)
        return [*packages, *headers.tracking(changes, self._dnf, commands.installed()), *dkms]

    def _add_epel(self, changes: Changes) -> None:
        epel = headers.epel_package(self._system)
        if not self._has(epel) and self._dnf.available([epel]):
            self._add_helper(changes, epel)
            self._dnf.refresh()
        if not changes.check_mode and not self._dnf.available(["dkms"]):
            raise headers.no_dkms(self._system, self._has(epel))

    def _add_helper(self, changes: Changes, name: str) -> None:
        changes.note("packages", "", name)
        if not changes.check_mode:
            self.add(changes, [name])

    def _has(self, name: str) -> bool:
        package = self.installed().get(name)
        return package is not None and package.configured

    def _sources(self, repository: Repository | None) -> list[str] | None:
        return list(repo_file.serving(repository.url, self._system)) if repository else None

    def _mention_stream(self, changes: Changes, family: Family) -> None:
        """The locks keep the version under any stream, so the admin's choice of one is left alone."""
        if not family.stream or not family.repository:
            return
        module, _, wanted = family.stream.partition(":")
        sources = repo_file.serving(family.repository.url, self._system).values()
        enabled = repo_file.enabled_stream(module)
        unfiltered = any(repo_file.is_on(source, "module_hotfixes", default=False) for source in sources)
        if enabled not in (None, wanted) and not unfiltered:
            changes.warn(
                f"The stream {module}:{enabled} is enabled, and may hide the rest of this driver's packages "
                f"from your own dnf. To see them, run `dnf module reset {module}` and "
                f"`dnf module enable {family.stream}`."
            )


class BundledDnf(Dnf):
    """dnf over a bundle alone. The node's own repositories and cache are neither read nor changed."""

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
        with self._offline.needing_headers(kernels):
            return super().build_tools(changes, kernels, fresh=True)

    def incoming(self, order: Order) -> list[tuple[str, str]]:
        present = self.installed()
        others = tuple(name for name in (*order.others, locks.PLUGIN) if name not in present)
        arguments = transaction.arguments(self._dnf, replace(order, others=others))
        plan = self._dnf.plan(["--disableplugin=versionlock", "--allowerasing", *arguments])
        require_harmless(order, plan.removed, plan.downgraded)
        return [(build.name, build.version) for build in plan.incoming]
