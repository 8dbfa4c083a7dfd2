"""A kernel, systemd and package manager in memory, whose files are below one directory.

Each calls `step` before it changes anything. That is where a test has a run fail, or kills it.
"""

import shutil

from ansible_collections.gpunode.k8s.plugins.module_utils.base.errors import GpunodeError
from ansible_collections.gpunode.k8s.plugins.module_utils.packages.model import Package

OLD, NEW = "595.71.05", "595.91.07"
MODULES, LIBRARY, PERSISTENCED = "nvidia-kernel-open-dkms", "libnvidia-ml1", "nvidia-persistenced"
FABRIC = "nvidia-fabricmanager"
DRIVER = (MODULES, "nvidia-driver-cuda", LIBRARY, PERSISTENCED)
DEPENDS = {MODULES: ["dkms"], "nvidia-driver-cuda": [LIBRARY], "dkms": ["make"], "build-essential": ["make"]}


def put(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


class FakeKernel:
    def __init__(self, root, step):
        self._root, self._step = root, step
        self.on_disk, self.options, self.in_use, self.loads = None, None, False, 0

    @property
    def loaded(self):
        file = self._root / "sys/module/nvidia/version"
        return file.read_text() if file.exists() else None

    def load(self, name):
        if name == "nvidia-uvm":
            self._step("load nvidia-uvm")
            put(self._root / "sys/module/nvidia_uvm/refcnt", "0")
            put(self._root / "sys/module/nvidia/holders/nvidia_uvm")
            return
        file = self._root / "etc/modprobe.d/gpunode-nvidia.conf"
        options = file.read_text() if file.exists() else ""
        self._step(f"load {self.on_disk}")
        if self.on_disk is None or "Bogus" in options:
            raise GpunodeError("modprobe: ERROR: could not insert 'nvidia'")
        self.options, self.loads = options, self.loads + 1
        put(self._root / "sys/module/nvidia/version", self.on_disk)
        put(self._root / "proc/driver/nvidia/version", "NVRM version: NVIDIA UNIX Open Kernel Module")

    def unload(self, name, open_files):
        self._step(f"unload {name}")
        if name == "nvidia" and (self.in_use or open_files):
            raise GpunodeError("modprobe: FATAL: Module nvidia is in use.")
        shutil.rmtree(self._root / "sys/module" / name)
        (self._root / "sys/module/nvidia/holders" / name).unlink(missing_ok=True)


class FakeSystemd:
    def __init__(self, root, step):
        self._root, self._step = root, step
        self.packaged, self.active, self.enabled = set(), set(), set()

    def run(self, action, *words):
        units = [word for word in words if not word.startswith("-")]
        if action == "show":
            return "\n".join(map(self._show, units))
        if action == "is-active":
            return "\n".join("active" if unit in self.active else "inactive" for unit in units)
        self._step(" ".join([action, *units]))
        if action in ("start", "restart"):
            self.active.update(units)
        if action == "stop" or (action == "disable" and "--now" in words):
            self.active.difference_update(units)
        if action == "enable":
            self.enabled.update(units)
        if action == "disable":
            self.enabled.difference_update(units)
        return ""

    def _show(self, unit):
        exists = unit in self.packaged or (self._root / "etc/systemd/system" / unit).exists()
        return (
            f"Id={unit}\nLoadState={'loaded' if exists else 'not-found'}\nNeedDaemonReload=no\n"
            f"ActiveState={'active' if unit in self.active else 'inactive'}\n"
            f"UnitFileState={'enabled' if unit in self.enabled else 'disabled'}\n"
        )


class FakePackageManager:
    """Fulfils the contract in packages.model as dpkg does: it unpacks all, and then configures each."""

    def __init__(self, root, step, kernel, systemd):
        self._root, self._step, self._kernel, self._systemd = root, step, kernel, systemd
        self.versions, self.held, self.unconfigured = {"g++": "14.2"}, set(), set()
        self.available, self.builds_nothing = {OLD, NEW}, set()

    def installed(self):
        return {
            name: Package(f"{version}-1", name in self.held, name not in self.unconfigured)
            for name, version in self.versions.items()
        }

    def command(self, action, names):
        return f"{action} {' '.join(names)}"

    def require_sound(self, present, ours):
        if broken := self.unconfigured.difference(ours):
            raise GpunodeError(f"{', '.join(broken)} is half installed")

    def add_repository(self, changes, repository):
        return changes.write(self._root / "etc/apt/nvidia.sources", repository.url)

    def refresh(self):
        self._step("refresh")
        return ""

    def offered(self, names, repository):
        return {name: set(self.available) if name in (*DRIVER, FABRIC) else set() for name in names}

    preview = offered

    def pin(self, changes, family, version):
        changes.write(self._root / "etc/apt/nvidia.pref", version)

    def download(self, changes, order):
        self._step(f"download {order.version}")
        return [self._root / f"{name}_{order.version}_all.deb" for name in order.members]

    def unpack(self, file, directory):
        put(directory / f"usr/src/nvidia-{file.name.split('_')[1]}/dkms.conf")

    def install(self, changes, order):
        if order.version not in self.available:
            raise GpunodeError(f"{order.version} is not available")
        assert (self._root / "etc/apt/nvidia.pref").read_text() == order.version, "The pin forbids it."
        self._install(changes, [*order.members, *order.others], order.version)

    def add(self, changes, names):
        self._install(changes, names, None)

    def remove(self, changes, names):
        if self.blocked(names):
            raise GpunodeError("dependency problems prevent removal")
        for name in names:
            self._step(f"remove {name}")
            self._erase(name)
            del self.versions[name]
            self.held.discard(name)
            self.unconfigured.discard(name)
        changes.forget(names)

    def blocked(self, names):
        needed = {it for name in self.versions if name not in names for it in DEPENDS.get(name, ())}
        return needed.intersection(names)

    def release(self, changes, names):
        self._step("release")
        self.held.difference_update(names)
        changes.forget(names)

    def hold(self, changes, family, names):
        self._step("hold")
        self.held.update(names)

    def build_tools(self, changes, kernels, *, fresh):
        return [] if "dkms" in self.versions and "dkms" not in self.unconfigured else ["dkms"]

    def _install(self, changes, names, version):
        names = list(names)
        for name in names:
            names += [it for it in DEPENDS.get(name, ()) if it not in names]
        wanted = {name: version if name in (*DRIVER, FABRIC) else "1.0" for name in reversed(names)}
        changes.own("packages", set(wanted) - set(self.versions))
        for name in [it for it in wanted if self.versions.get(it) != wanted[it]]:
            self._step(f"unpack {name} {wanted[name]}")
            self._erase(name)
            self.versions[name] = wanted[name]
            self.unconfigured.add(name)
        for name in [it for it in wanted if it in self.unconfigured]:
            self._step(f"configure {name} {wanted[name]}")
            self._configure(name, wanted[name])

    def _configure(self, name, version):
        self.unconfigured.remove(name)
        if name == MODULES and version not in self.builds_nothing:
            self._kernel.on_disk = version
        if name in (PERSISTENCED, FABRIC):
            self._systemd.packaged.add(f"{name}.service")

    def _erase(self, name):
        if name == MODULES:
            self._kernel.on_disk = None
        self._systemd.packaged.discard(f"{name}.service")
        self._systemd.active.discard(f"{name}.service")
