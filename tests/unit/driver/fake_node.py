"""A Debian node with one GPU, on which the driver's real code runs without touching this machine."""

import inspect
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

from unit.driver.fake_system import LIBRARY, FakeKernel, FakePackageManager, FakeSystemd, put

from ansible_collections.gpunode.k8s.plugins.module_utils.base import process
from ansible_collections.gpunode.k8s.plugins.module_utils.base.errors import GpunodeError
from ansible_collections.gpunode.k8s.plugins.module_utils.driver import install, modules
from ansible_collections.gpunode.k8s.plugins.module_utils.driver.request import DriverRequest
from ansible_collections.gpunode.k8s.plugins.module_utils.host import reload_risk, space
from ansible_collections.gpunode.k8s.plugins.module_utils.host.changes import Changes
from ansible_collections.gpunode.k8s.plugins.module_utils.maintenance import holders
from ansible_collections.gpunode.k8s.plugins.module_utils.packages import managers
from ansible_collections.gpunode.k8s.plugins.module_utils.packages.offline_repository import PackageSupply

_PACKAGE = install.__name__.removesuffix("driver.install")
# These also name paths inside their functions.
_INLINE_PATHS = tuple(_PACKAGE + name for name in ("driver.", "host.system", "lifecycle.uninstall"))


class Killed(BaseException):
    """No handler of the product's sees it."""


class FakeNode:
    def __init__(self, root, monkeypatch):
        self.root, self.steps, self.jobs = root, [], []
        self.failing, self.killed_at, self.hooks = set(), None, {}
        self.kernel, self.systemd = FakeKernel(root, self._step), FakeSystemd(root, self._step)
        self.packages = FakePackageManager(root, self._step, self.kernel, self.systemd)
        put(root / "etc/os-release", "ID=debian\nVERSION_ID=13\n")
        put(root / f"boot/initrd.img-{os.uname().release}")
        put(root / "proc/sys/kernel/random/boot_id", "first")
        for directory in ("run", "var/cache"):
            (root / directory).mkdir(parents=True)
        self.plug("0000:18:00.0", 0x030200, 0x2330)
        self._move_paths(monkeypatch)
        for module, name in (
            (os, "unlink"),
            (os, "rmdir"),
            (os, "mkdir"),
            (os, "replace"),
            (shutil, "rmtree"),
        ):
            monkeypatch.setattr(module, name, self._confined(getattr(module, name)))
        monkeypatch.setattr(process, "subprocess", SimpleNamespace(**{**vars(subprocess), "run": self._run}))
        monkeypatch.setattr(process, "_run_until_exit", self._run)
        monkeypatch.setattr(os, "fsync", lambda descriptor: None)
        monkeypatch.setattr(modules.time, "sleep", lambda seconds: None)
        for name in ("for_system", "native"):
            monkeypatch.setattr(managers, name, lambda *_: self.packages)
        monkeypatch.setattr(holders, "find", lambda *_, **__: list(map(holders.Holder, self.jobs)))
        monkeypatch.setattr(reload_risk, "exposed", list)
        monkeypatch.setattr(space, "problems", lambda *_: [])

    def ensure(self, check_mode=False, **request):
        """Run the node's part of the role. Returns its outcome, and keeps its `report`."""
        changes = Changes(install.ROLE, check_mode)
        self.steps = []
        outcome = install.ensure(changes, DriverRequest(**request), PackageSupply(), None, None, "[Unit]\n")
        self.report = changes.report
        return outcome

    def plug(self, address, kind, device):
        for name, number in (("vendor", 0x10DE), ("class", kind), ("device", device)):
            put(self.root / "sys/bus/pci/devices" / address / name, hex(number))

    def reboot(self):
        put(self.root / "proc/sys/kernel/random/boot_id", "second")
        self.kernel.in_use = False
        shutil.rmtree(self.root / "sys/module")
        self.systemd.active.clear()

    def files(self):
        paths = (it for top in ("etc", "var") for it in (self.root / top).rglob("*") if it.is_file())
        return {str(it.relative_to(self.root)): it.read_text() for it in paths}

    def state(self):
        return {
            "files": self.files(),
            "packages": self.packages.installed(),
            "module": (self.kernel.on_disk, self.kernel.loaded),
            "units": (set(self.systemd.active), set(self.systemd.enabled)),
        }

    def _step(self, name):
        if len(self.steps) == self.killed_at:
            raise Killed
        self.steps.append(name)
        self.hooks.get(name, lambda: None)()
        if name in self.failing:
            raise GpunodeError(f"{name} failed")

    def _run(self, argv, **_):
        try:
            return subprocess.CompletedProcess(argv, 0, self._output(*argv) or "", "")
        except GpunodeError as error:
            return subprocess.CompletedProcess(argv, 1, "", str(error))

    def _output(self, program, *words):
        kernel = self.kernel
        if program == "systemctl":
            return self.systemd.run(*words)
        if program == "modinfo":
            return f"version:   {kernel.on_disk}\nlicense:   Dual MIT/GPL\n" if kernel.on_disk else ""
        if program == "ldconfig":
            library = self.root / f"usr/lib/libnvidia-ml.so.{self.packages.versions.get(LIBRARY)}"
            put(library)
            return f"\tlibnvidia-ml.so.1 (libc6,x86-64) => {library}\n"
        if program == "rmmod" or (program, words[0]) == ("modprobe", "-r"):
            return kernel.unload(words[-1], any(it.startswith("nvidia-") for it in self.systemd.active))
        if program == "modprobe":
            return kernel.load(words[0])
        if program == "nvidia-smi":
            return self._step(f"ask {kernel.loaded}" if words == ("-L",) else "ask the fabric")
        if program == "dkms":
            return self._step("trial build" if "--dkmstree" in words else f"dkms {words[0]}")
        if program in ("update-initramfs", "dracut"):
            return self._step("rebuild the initramfs")
        assert program == "journalctl", f"The node has no {program}."
        return ""

    def _confined(self, function):
        def confined(path, *args, **kwargs):
            assert self._moved(Path(path)) == Path(path), f"{path} is this machine's own."
            return function(path, *args, **kwargs)

        return confined

    def _moved(self, value):
        if isinstance(value, Path) and value.is_absolute() and not value.is_relative_to(self.root):
            return self.root / value.relative_to("/")
        return tuple(map(self._moved, value)) if type(value) is tuple else value

    def _move_paths(self, monkeypatch):
        """Point the paths in the node's code, be they constants or defaults, below the root."""
        for module in [it for name, it in sys.modules.items() if name.startswith(_PACKAGE)]:
            for name, value in list(vars(module).items()):
                if isinstance(value, (Path, tuple)) and self._moved(value) != value:
                    monkeypatch.setattr(module, name, self._moved(value))
                elif getattr(value, "__module__", None) == module.__name__:
                    for it in vars(value).values() if inspect.isclass(value) else [value]:
                        if inspect.isfunction(it) and self._moved(it.__defaults__) != it.__defaults__:
                            monkeypatch.setattr(it, "__defaults__", self._moved(it.__defaults__))
            if module.__name__.startswith(_INLINE_PATHS) and hasattr(module, "Path"):
                monkeypatch.setattr(module, "Path", lambda *parts: self._moved(Path(*parts)))
