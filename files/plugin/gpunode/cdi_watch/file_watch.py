"""Notices when packages change the files that the CDI specs name, or bring ones that they should name."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from ..module_utils.base.files import version_of
from ..module_utils.cdi import registry, spec_files
from ..module_utils.cdi.coverage import is_gone, named_paths
from ..module_utils.cdi.driver_files import system_library_directories
from ..module_utils.cdi.names import FILE_NAMES, PLUGIN_KIND
from ..module_utils.kubelet.obstacles import CDI, TOOLKIT, Obstacle

# These count looks, which are a second apart.
_QUIET = 2  # A package manager has paused for this long.
_MOST_DELAY = 5  # A missing file waits no longer for such a pause.
_LEAST_GAP = 10  # Between two requests.
_GRACE = 20  # Until then, new specs are likely to come before the kubelet tries a container again.
_CUDA = "libcuda.so."


class FileWatch:
    def __init__(self, directory: Path, root: Path = Path("/")) -> None:
        self._directory = directory
        self._specs: object = None
        self._named: list[str] = []
        self._needed: frozenset[str] = frozenset()  # By the device plugin's pods.
        # A directory stays watched when the specs no longer name it, as its files may come back.
        self._listings: dict[Path, tuple[object, frozenset[str]] | None] = dict.fromkeys(
            system_library_directories(root)
        )
        self._missing: dict[str, int] = {}  # With the look that first missed each.
        self._now, self._changed, self._requested = 0, 0, -_LEAST_GAP
        self._pending = False
        self._driver = self._matched = ""

    def look(self, driver: str) -> bool:
        """Whether to ask for new specs now. `driver` is the loaded module's version."""
        self._now, self._driver = self._now + 1, driver
        self._read_specs()
        missing = {path: self._missing.get(path, self._now) for path in self._named if is_gone(path)}
        if self._list_directories() or missing.keys() - self._missing.keys():
            self._pending, self._changed = bool(self._named), self._now
        self._missing = missing
        if driver in self._cuda_versions():
            self._matched = driver
        overdue = any(self._now - since >= _MOST_DELAY for since in missing.values())
        settled = overdue or self._now - self._changed >= _QUIET
        # The generator refuses libraries that do not match the module, so it is not asked to try.
        if self._pending and settled and self._now - self._requested >= _LEAST_GAP and not self._mismatch():
            self._requested = self._now
            return True
        return False

    def settle(self) -> None:
        """Note that new specs have been asked for, which covers every change so far."""
        self._pending = False

    def obstacles(self) -> Iterator[Obstacle]:
        """What new specs cannot fix, or have not fixed in time."""
        gone = {path: self._now - since for path, since in self._missing.items() if path in self._needed}
        if installed := self._mismatch():
            reason = (
                f"The NVIDIA libraries on disk are version {installed} and the loaded kernel module is "
                f"{self._driver}, so new containers cannot use a GPU. Drain and reboot the node."
            )
            yield Obstacle("driver_mismatch", TOOLKIT, reason)
            if gone:
                yield Obstacle("driver_mismatch", CDI, reason)
        elif lasting := [path for path, age in gone.items() if age >= _GRACE]:
            yield Obstacle(
                "cdi_file_missing",
                CDI,
                f"The CDI spec names {lasting[0]}, which is gone, so no GPU container can start. "
                "`journalctl -u gpunode-cdi-refresh` says why it has not been written again.",
            )

    def _mismatch(self) -> str | None:
        """The version of libcuda that has replaced the loaded driver's own."""
        versions = self._cuda_versions()
        replaced = self._matched == self._driver or any(
            path.endswith(f"/{_CUDA}{self._driver}") for path in self._missing
        )
        return max(versions) if replaced and versions and self._driver not in versions else None

    def _cuda_versions(self) -> set[str]:
        names = (name for listing in self._listings.values() if listing for name in listing[1])
        versions = (name.removeprefix(_CUDA) for name in names if name.startswith(_CUDA))
        return {version for version in versions if "." in version}

    def _read_specs(self) -> None:
        versions = [
            version_of(self._directory),
            *(version_of(self._directory / it) for it in FILE_NAMES.values()),
        ]
        if versions == self._specs:
            return
        own = spec_files.own_files(self._directory)
        # Our YAML specs name the same files as the plugin's JSON one, and PyYAML would take 2 MiB.
        has_json = self._directory / FILE_NAMES[PLUGIN_KIND] in own
        skipped = [path for path in own if has_json and path.suffix == ".yaml"]
        specs = [
            it for it in registry.valid_specs(self._directory, skipped).values() if it["kind"] in FILE_NAMES
        ]
        # Device nodes come and go with the driver, which has its own watch.
        named = [(it["kind"], path) for it in specs for path in named_paths(it) if "/dev/" not in path]
        self._specs, self._named = versions, sorted({path for _, path in named})
        self._needed = frozenset(path for kind, path in named if kind == PLUGIN_KIND)
        for path in self._named:
            self._listings.setdefault(Path(path).parent, None)

    def _list_directories(self) -> bool:
        """Whether a file of the driver has come or gone. Other packages' files do not count."""
        changed = False
        for directory, known in self._listings.items():
            version = version_of(directory)
            if known is None or version != known[0]:
                names = _driver_files(directory)
                changed |= known is not None and names != known[1]
                self._listings[directory] = version, names
        return changed


def _driver_files(directory: Path) -> frozenset[str]:
    try:
        names = os.listdir(directory)  # noqa: PTH208
    except OSError:
        return frozenset()
    starts = (_CUDA, "libcudadebugger.", "libnvcuvid.", "libnvoptix.", "nvoptix.", "gsp")
    # dpkg and rpm unpack a file under a name with such a suffix.
    placed = (name for name in names if ".dpkg-" not in name and ";" not in name)
    return frozenset(name for name in placed if "nvidia" in name or name.startswith(starts))
