"""Notices what makes device nodes or specs stale, without NVML: it neither opens nor loads the driver.

The kernel sends no event for a MIG change, and inotify does not work in /proc, so this is polled.
"""

from __future__ import annotations

import glob
from dataclasses import dataclass
from pathlib import Path

from ..base.files import read_text, version_of
from ..base.paths import GENERATED_SPECS
from . import ctk, device_nodes, spec_files


@dataclass(frozen=True)
class Sight:
    aspects: dict[str, object]
    """Under names for the log."""
    majors: frozenset[tuple[str, int]]

    @property
    def driver(self) -> str:
        """The loaded module's version."""
        return str(self.aspects["the driver"]).strip()

    def news(self, earlier: Sight | None) -> list[str]:
        """A module that has gone is no news: the refresh would load it again under the admin's hands."""
        if earlier is None:
            return ["the driver"]
        changed = [name for name, value in self.aspects.items() if earlier.aspects[name] != value]
        return changed + (["the kernel modules"] if self.majors - earlier.majors else [])


class Watch:
    def __init__(self, root: Path = Path("/")) -> None:
        self._root = root
        self.folder = root / GENERATED_SPECS.relative_to("/")
        self._rivals: tuple[object, object] = (None, None)

    def look(self) -> Sight | None:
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
            "the toolkit": [version_of(path) for path in ctk.programs(self._root)],
            "another program's spec": self._rival_specs(),
        }
        majors = device_nodes.majors(self._root).items()
        return Sight(aspects, frozenset(item for item in majors if item[0].startswith("nvidia")))

    def _rival_specs(self) -> object:
        files = {path: version_of(path) for path in self._paths(f"{GENERATED_SPECS.relative_to('/')}/*")}
        if files != self._rivals[0]:
            self._rivals = files, {path: files.get(path) for path in spec_files.rivals(self.folder)}
        return self._rivals[1]

    def _paths(self, pattern: str) -> list[Path]:
        # Path.glob would raise for a folder that goes while it is read.
        return sorted(map(Path, glob.glob(str(Path(glob.escape(str(self._root)), pattern)))))  # noqa: PTH207
