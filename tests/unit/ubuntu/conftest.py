"""An Ubuntu node whose real apt plans every install. Only dpkg's unpacking is left out."""

import shutil
import subprocess

import pytest
from unit.ubuntu.archive import OLD

from ansible_collections.gpunode.k8s.plugins.module_utils.driver import dkms, modules, plan, transaction
from ansible_collections.gpunode.k8s.plugins.module_utils.driver.request import DriverRequest
from ansible_collections.gpunode.k8s.plugins.module_utils.driver.selection import PackageSelection
from ansible_collections.gpunode.k8s.plugins.module_utils.driver.survey import DriverSurvey
from ansible_collections.gpunode.k8s.plugins.module_utils.gpu.pci import Bus, PciGpu
from ansible_collections.gpunode.k8s.plugins.module_utils.host.changes import Changes
from ansible_collections.gpunode.k8s.plugins.module_utils.host.system import System
from ansible_collections.gpunode.k8s.plugins.module_utils.packages.apt import commands
from ansible_collections.gpunode.k8s.plugins.module_utils.packages.apt import repository as flat
from ansible_collections.gpunode.k8s.plugins.module_utils.packages.apt.manager import Apt

# As on a real node, these come with the extra package alone.
_MODINFO = '#!/bin/sh\ndpkg-query --show "linux-modules-extra-$2" >/dev/null\n'


class Ubuntu:
    def __init__(self, root, monkeypatch):
        self.root, self._monkeypatch = root, monkeypatch
        self._known, self._status, self.held = {}, {}, set()
        self.changes = Changes("nvidia_driver", False, root / "state.json")

    def has(self, packages):
        self._status.update({it.name: it for it in packages})
        self._save()

    def offers(self, packages):
        self._known = {(it.name, it.version): it for it in packages}
        index = "\n".join(f"{it.control}Filename: {it.name}.deb\nSize: 1\n" for it in packages)
        (self.root / "archive/Packages").write_text(index)
        shutil.rmtree(self.root / "var/lib/apt/lists", ignore_errors=True)
        subprocess.run(["apt-get", "update", "-qq"], check=True, capture_output=True)

    @property
    def versions(self):
        return {name: it.version for name, it in self._status.items()}

    def install(self, arguments, *options):
        planned = commands.plan(arguments, *options)
        if "--download-only" in options:
            return
        for name in planned.removed:
            del self._status[name]
        self.has([self._known[it] for it in planned.versions.items()])

    def purge(self, names):
        subprocess.run(
            ["dpkg", "--no-act", "--force-hold", "--purge", *names], check=True, capture_output=True
        )
        for name in names:
            del self._status[name]
        self._save()

    def mark(self, action, names):
        self.held = self.held.union(names) if action == "hold" else self.held.difference(names)
        self._save()

    def upgrade(self):
        """The packages that an upgrade of the whole system would unpack."""
        shown = subprocess.check_output(["apt-get", "dist-upgrade", "--simulate"], text=True)
        return {line.split()[1] for line in shown.splitlines() if line.startswith("Inst ")}

    def staged(self, *, enforced=False, switches=0, ports=0, booting=(OLD,), reboot=False, **asked):
        system = System("ubuntu", "22.04", "x86_64", booting[0], True, "python3", "3.10")
        bus = Bus((PciGpu("0000:18:00.0", 0x2330, None),), (), switches, ports)
        node = DriverSurvey(system, bus, dict.fromkeys(booting), commands.installed(), enforced=enforced)
        chosen = plan.choice_for(node, DriverRequest(add_repository=False, **asked))
        packages = PackageSelection(self.changes, Apt(), node, chosen, None)
        packages.settle(switching=False)
        transaction.stage(packages, reboot, False, trial=True)
        return packages

    def play(self, **case):
        packages = self.staged(**case)
        self._monkeypatch.setattr(modules, "on_disk", lambda kernel: packages.module)
        transaction.apply(packages)
        transaction.hold(packages)
        return packages

    def _save(self):
        stanzas = (
            f"Status: {'hold' if name in self.held else 'install'} ok installed\n{it.control}"
            for name, it in self._status.items()
        )
        (self.root / "dpkg/status").write_text("\n".join(stanzas))


@pytest.fixture
def ubuntu(tmp_path, monkeypatch):
    folders = ("archive", "bin", "boot", "dpkg/updates", "etc/apt/preferences.d", "etc/apt/apt.conf.d")
    for folder in (*folders, "var/cache/apt", "var/lib/apt", "var/log/apt"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "dpkg/status").touch()
    (tmp_path / "etc/apt/sources.list").write_text(f"deb [trusted=yes] copy:{tmp_path}/archive ./\n")
    (tmp_path / "apt.conf").write_text(
        f'Dir "{tmp_path}"; Dir::State::status "{tmp_path}/dpkg/status"; APT::Sandbox::User "root";\n'
    )
    for name, text in {"modinfo": _MODINFO, "nvidia-smi": "", "nvidia-persistenced": ""}.items():
        (tmp_path / "bin" / name).write_text(text)
        (tmp_path / "bin" / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=":")
    monkeypatch.setenv("APT_CONFIG", str(tmp_path / "apt.conf"))
    monkeypatch.setenv("DPKG_ADMINDIR", str(tmp_path / "dpkg"))
    monkeypatch.setattr(flat, "APT", tmp_path / "etc/apt")
    monkeypatch.setattr(dkms, "ROOT", tmp_path)
    monkeypatch.setattr(modules, "next_to_boot", list)
    monkeypatch.setattr(modules, "absent", list)
    monkeypatch.setattr(commands, "finish_interrupted", lambda: None)
    node = Ubuntu(tmp_path, monkeypatch)
    for name in ("install", "purge", "mark"):
        monkeypatch.setattr(commands, name, getattr(node, name))
    return node
