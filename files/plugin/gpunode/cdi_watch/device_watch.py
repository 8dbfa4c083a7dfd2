"""Makes missing device nodes, and asks for new specs when the driver or the MIG layout changes.

It does without NVML, and so neither opens nor loads the driver.
The kernel sends no event for a MIG change, and inotify does not work in /proc, so this is polled.
"""

from __future__ import annotations

import glob
import logging
from dataclasses import dataclass
from pathlib import Path

from ..module_utils.base.files import read_text, version_of
from ..module_utils.base.paths import GENERATED_SPECS
from ..module_utils.cdi import device_nodes, spec_files, toolkit
from ..module_utils.kubelet.obstacles import Obstacle
from .file_watch import FileWatch

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class DriverFingerprint:
    aspects: dict[str, object]
    """Under names for the log."""
    majors: frozenset[tuple[str, int]]

    @property
    def driver(self) -> str:
        """The loaded module's version."""
        return str(self.aspects["the driver"]).strip()

    def changes_since(self, earlier: DriverFingerprint | None) -> list[str]:
        """A module that has gone does not count: the refresh would load it again under the admin's hands."""
        if earlier is None:
            return ["the driver"]
        changed = [name for name, value in self.aspects.items() if earlier.aspects[name] != value]
        return changed + (["the kernel modules"] if self.majors - earlier.majors else [])


class DriverWatch:
    def __init__(self, root: Path = Path("/")) -> None:
        self._root = root
        self.directory = root / GENERATED_SPECS.relative_to("/")
        self._foreign: tuple[object, object] = (None, None)

    def look(self) -> DriverFingerprint | None:
        """None while the driver is not loaded."""
        version = read_text(self._root / "sys/module/nvidia/version")
        if version is None:
            return None
        instances = "proc/driver/nvidia/capabilities/gpu*/mig/gi*"
        gpus = self._paths("proc/driver/nvidia/gpus/*")
        drm = [node for gpu in gpus for node in self._paths(f"sys/bus/pci/devices/{gpu.name}/drm/*")]
        platforms = self._paths("usr/share/egl/egl_external_platform.d/*nvidia*")
        aspects = {
            "the driver": version,
            "the GPUs": gpus,
            # An instance that is made again may have the same ID and another UUID.
            "the MIG layout": [(path, version_of(path)) for path in self._paths(f"{instances}/ci*/access")],
            # These nodes go with their module, and no container starts without them.
            "the DRM nodes": drm,
            "EGL's platform files": [(path, version_of(path)) for path in platforms],
            "the toolkit": [version_of(path) for path in toolkit.programs(self._root)],
            "another program's spec": self._foreign_specs(),
        }
        majors = device_nodes.majors(self._root).items()
        return DriverFingerprint(aspects, frozenset(item for item in majors if item[0].startswith("nvidia")))

    def _foreign_specs(self) -> object:
        files = {path: version_of(path) for path in self._paths(f"{GENERATED_SPECS.relative_to('/')}/*")}
        if files != self._foreign[0]:
            self._foreign = (
                files,
                {path: files.get(path) for path in spec_files.foreign_specs(self.directory)},
            )
        return self._foreign[1]

    def _paths(self, pattern: str) -> list[Path]:
        # Path.glob would raise for a directory that goes while it is read.
        return sorted(map(Path, glob.glob(str(Path(glob.escape(str(self._root)), pattern)))))  # noqa: PTH207


class DeviceWatch:
    """Acts on a change once two looks agree, so not in the middle of a repartitioning or an unloading."""

    def __init__(self, state_dir: Path, root: Path = Path("/")) -> None:
        self._state_dir, self._root = state_dir, root
        self._watch = DriverWatch(root)
        self._files = FileWatch(self._watch.directory, root)
        self._handled = self._latest = self._watch.look()
        if self._handled:
            self._make_nodes()
            # Those may have gone stale while nothing watched. At boot there are none.
            if spec_files.plan_removals((), self._watch.directory):
                spec_files.request_refresh(state_dir)

    def tick(self) -> None:
        earlier, self._latest = self._latest, self._watch.look()
        if self._latest is None:
            self._handled = None
            return
        settled = self._latest == earlier
        changed = self._latest.changes_since(self._handled) if settled else []
        if changed:
            self._make_nodes()
        if self._files.look(self._latest.driver):
            changed.append("the driver's files")
        if changed:
            log.info("A change in %s", " and ".join(changed))
            spec_files.request_refresh(self._state_dir)
            self._files.settle()
        if settled:
            self._handled = self._latest

    def obstacles(self) -> list[Obstacle]:
        return list(self._files.obstacles()) if self._latest else []

    def _make_nodes(self) -> None:
        with spec_files.spec_lock(self._root):
            for path in device_nodes.repair(device_nodes.probed_nodes(self._root), self._root, dry_run=False):
                log.info("Created %s", path)
