"""Fetches an Enterprise Linux target's packages with the controller's dnf 4."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote

from ....module_utils.base.errors import GpunodeError
from ....module_utils.base.process import run
from ....module_utils.driver import dkms
from ....module_utils.packages.dnf import commands, headers, locks, rpm, transaction
from ....module_utils.packages.dnf.commands import DnfSession
from ....module_utils.packages.model import Order
from ....module_utils.packages.offline_repository import POOL
from ....module_utils.packages.repository import Repository, fetch_key
from . import parts
from .parts import Part
from .targets import BundleTarget


class Rpms:
    def __init__(self, target: BundleTarget, vendors: Sequence[Repository], directory: Path) -> None:
        parts.require_programs(
            f"A bundle for {target.os}", dnf="dnf", rpmkeys="rpm", createrepo_c="createrepo_c"
        )
        self._directory, system = directory, target.system
        self._keyring = ["rpmkeys", f"--dbpath={directory}/keys"]
        parts.make_private(directory)
        shutil.rmtree(directory / "keys", ignore_errors=True)
        (directory / "keys").mkdir(parents=True)
        # Their index is signed instead, and dnf checks them against that.
        self._unsigned = tuple(f"{it.url}/" for it in vendors if it.unsigned_rpms)
        places = [(it.url, fetch_key(it).armoured.encode(), it.unsigned_rpms) for it in vendors]
        places += [(it.url, parts.read_key(it.key), False) for it in target.sources]
        self._ids = {it.url: f"source-{number}" for number, it in enumerate(vendors)}
        sections = ["[main]\nreposdir=/dev/null\ninstall_weak_deps=0\nmultilib_policy=best\n"]
        for number, (url, key, signed_index) in enumerate(places):
            file = directory / f"{number}.asc"
            if file.exists() and file.read_bytes() != key:
                # dnf's cache has the earlier key, and indexes that it has checked with that.
                shutil.rmtree(directory / "root", ignore_errors=True)
            file.write_bytes(key)
            run([*self._keyring, "--import", str(file)])
            sections.append(
                f"[source-{number}]\nname={number}\nbaseurl={url}\ngpgkey=file://{file}\n"
                f"repo_gpgcheck={int(signed_index)}\nmodule_hotfixes={int(number < len(vendors))}\n"
            )
        for number, vendor in enumerate(vendors):
            if vendor.ca:
                (directory / "ca.crt").write_text(vendor.ca)
                sections[1 + number] += f"sslcacert={directory}/ca.crt\n"
        (directory / "dnf.conf").write_text("\n".join(sections))
        options = [
            f"--config={directory}/dnf.conf",
            f"--installroot={directory}/root",
            f"--releasever={system.major}",
        ]
        options += [
            f"--forcearch={system.architecture}",
            f"--setopt=module_platform_id=platform:el{system.major}",
        ]
        options += ["--setopt=*.skip_if_unavailable=False", "--disableplugin=*", "--enableplugin=download"]
        self._dnf = DnfSession(system.architecture, [*options, "--assumeyes"])
        self._dnf.ask("makecache", "--refresh")

    def offered(self, names: Sequence[str], vendor: Repository | None = None) -> dict[str, set[str]]:
        builds = self._dnf.available(names, [self._ids[vendor.url]] if vendor else None)
        return rpm.upstream_versions(names, builds)

    def build_tools(self, kernels: Sequence[str]) -> list[str]:
        tools = ["dkms"]
        for kernel in kernels:
            found = headers.offered(self._dnf, kernel)
            if not found:
                raise parts.no_headers(kernel)
            matched = self._dnf.available([f"{found[0].name}-matched-{found[0].version}"])
            tools += map(str, [found[0], *matched[:1]])
        return tools

    def compilers(self, kernel: str, *, cxx: bool) -> list[str]:
        if not headers.is_uek(kernel):
            return []
        parts.require_programs(f"A bundle for kernel {kernel}", rpm2cpio="rpm2cpio", cpio="cpio")
        build, pool = headers.offered(self._dnf, kernel)[0], self._directory / POOL
        self._dnf.ask("download", f"--destdir={pool}", str(build))
        package = self._checked(pool / f"{build}.rpm", str(build))
        config = parts.kernel_config(package.path, commands.unpack)
        return dkms.compiler_rpms(config, cxx=cxx)

    def helpers(self, kernels: Sequence[str]) -> list[str]:
        # DKMS may upgrade glibc, elfutils and gcc, and these have to move with them.
        tied = ["glibc-langpack-en", "glibc-all-langpacks", "glibc-gconv-extra"]
        tied += ["elfutils-debuginfod-client", "gcc-plugin-annobin"]
        return [locks.PLUGIN, "openssl", "mokutil", *tied]

    def fetch(self, order: Order) -> list[Part]:
        arguments, pool = (
            ["--resolve", "--alldeps", *transaction.arguments(self._dnf, order)],
            self._directory / POOL,
        )
        urls = [
            line
            for line in self._dnf.ask("download", "--url", *arguments)
            if re.fullmatch(r"\w+:/\S+\.rpm", line)
        ]
        self._dnf.ask("download", f"--destdir={pool}", *arguments)
        return [self._checked(pool / unquote(url.rpartition("/")[2]), url) for url in urls]

    def index(self, packages: Sequence[Part], directory: Path) -> None:
        (directory / POOL).mkdir()
        for package in packages:
            copy = directory / POOL / parts.file_name(package)
            copy.hardlink_to(package.path)
            # The index has each file's time.
            os.utime(copy, (0, 0))
        fixed = ["--revision=1", "--set-timestamp-to-revision", "--simple-md-filenames", "--no-database"]
        run(["createrepo_c", *fixed, "--general-compress-type=gz", str(directory)], timeout=1800)
        shutil.rmtree(directory / POOL)

    def _checked(self, file: Path, url: str) -> Part:
        if not url.startswith(self._unsigned):
            done = run([*self._keyring, "--checksig", str(file)], check=False, timeout=300)
            if done.returncode != 0 or "signatures OK" not in done.stdout:
                raise GpunodeError(
                    f"{url} is not signed by a key of the target's repositories. Correct its key."
                )
        form = "--queryformat=%{name} %{epochnum}:%{version}-%{release} %{arch}\n"
        shown = run(
            ["rpm", f"--dbpath={self._directory}/keys", "--query", "--package", form, str(file)]
        ).stdout
        (build,) = rpm.parse(shown)
        return Part(file, url, build.name, build.version)
