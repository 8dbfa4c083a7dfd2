"""Keeps NVML started with a watcher on each GPU, and starts it again when the driver has changed."""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..module_utils.base.errors import GpunodeError
from ..module_utils.base.paths import MissingPrerequisiteError
from ..module_utils.base.waiting import Deadline
from ..module_utils.gpu.inventory import Gpu
from ..module_utils.gpu.nvml import library
from ..module_utils.gpu.nvml.survey import read_versions
from ..module_utils.gpu.nvml.topology import read_links
from ..module_utils.host import processes
from ..module_utils.plugin_config.model import Config
from . import watcher as listener
from .checks import Checks
from .readings import LinkReading, Post, Silence, Started, Stopped
from .watcher import Watcher

_LIBRARY = "libnvidia-ml.so.1"
_TRIAL = """
import importlib, pathlib, sys
package, search_path, *roots = sys.argv[1:]
sys.path[:] = search_path.split(":")
importlib.import_module(package).start([pathlib.Path(root) for root in roots]).nvmlShutdown()
"""


def _library_is_stale() -> bool:
    """False in a process that has just started, which rules out a loop of restarts."""
    if mapped := library.mapped_files():
        loaded, link = mapped[0], mapped[0].with_name(_LIBRARY)
        return not loaded.exists() or (link.exists() and not link.samefile(loaded))
    # None is loaded. The loader never looks again in a directory that was missing the first time.
    directories = filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":"))
    return any(os.access(Path(directory, _LIBRARY), os.R_OK) for directory in directories)


def _new_process_would_start(roots: Sequence[Path]) -> bool:
    from ..module_utils.base import process  # Most plugins never need subprocess.

    command = [sys.executable, "-B", "-c", _TRIAL, library.__name__, ":".join(sys.path), *map(str, roots)]
    try:
        return process.run(command, check=False).returncode == 0
    except GpunodeError:
        return False


_MODULE = Path("/sys/module/nvidia")


def boot_id() -> str | None:
    try:
        return processes.boot_id() or None
    except GpunodeError:
        return None


def _driver_instance() -> int | None:
    """Differs each time that the module is loaded, since sysfs numbers new directories afresh."""
    try:
        return _MODULE.stat().st_ino
    except OSError:
        return None


RETRY_SECONDS = 1.0
_CHECK_SECONDS = 3
_SECOND_TRY_SECONDS = 0.1
_TRIAL_SECONDS = 5
_DRIVER_NOT_LOADED = 9


class Session:
    def __init__(self, config: Config, checks: Checks, post: Post) -> None:
        self._config, self._checks, self._post = config, checks, post
        self.roots: Sequence[Path] = config.library_roots
        self._poked = threading.Event()
        self._all_quarantined = self._paused = False
        self.is_shut = False  # NVML has let go of the GPUs, and will not be started.
        self._nvml: Any = None  # None while it is not started.
        self._lock = threading.Lock()  # No reading of links may begin once NVML is being shut down.
        self._watchers: dict[int, Watcher] = {}
        self._retired: list[Watcher] = []  # Those of earlier starts, until their threads have ended.
        self._link_readers: list[threading.Thread] = []
        self._starts = 0  # NVML counts them, and lets go of the GPUs after as many shutdowns.
        self._trial_after = 0.0
        self.thread = threading.Thread(target=self._run, name="health-driver", daemon=True)

    @property
    def _closed(self) -> bool:
        return self._all_quarantined or self._paused

    def keep_closed(self, closed: bool) -> None:
        if closed != self._all_quarantined:
            self._all_quarantined = closed
            self.check_driver()

    def pause(self, paused: bool) -> None:
        """Close NVML for a MIG change, or let it start again."""
        if paused != self._paused:
            self._paused, self.is_shut = paused, False
            self.check_driver()

    def check_driver(self) -> None:
        self._poked.set()

    def probe(self, index: int) -> None:
        if watcher := self._watchers.get(index):
            watcher.poke()

    def busy(self) -> bool:
        return any(watcher.busy for watcher in list(self._watchers.values()))

    def hangs(self) -> Iterator[Silence]:
        return filter(None, (watcher.hang() for watcher in list(self._watchers.values())))

    def read_links(self, gpus: tuple[Gpu, ...]) -> bool:
        """Begins to, unless NVML is stopped or as many readings hang as there are GPUs."""
        with self._lock:
            nvml, watchers = self._nvml, self._watchers
            self._link_readers = [thread for thread in self._link_readers if thread.is_alive()]
            if nvml is None or len(self._link_readers) > len(watchers):
                return False

            def read() -> None:
                links = read_links(nvml, gpus)
                if watchers is self._watchers:
                    self._post(LinkReading(gpus, links), True)

            self._link_readers.append(threading.Thread(target=read, name="health-links", daemon=True))
            self._link_readers[-1].start()
        return True

    def _run(self) -> None:
        while True:
            closed = self._closed
            self.is_shut = closed and not self._starts
            if not closed:
                try:
                    nvml = library.start(self.roots)
                except GpunodeError as error:
                    self._post(Stopped(error, _shows_unloading(error.__cause__)), True)
                    if self._restart_would_help():
                        self._post(Stopped(error, needs_restart=True), True)
                else:
                    if self._use(nvml).error is None:
                        continue
            self._sleep(RETRY_SECONDS)

    def _use(self, nvml: Any) -> Stopped:
        self._nvml, self._starts = nvml, self._starts + 1
        try:
            stopped = self._follow(nvml)
        except nvml.NVMLError as error:
            text = f"NVML has stopped working: {error}. Look for NVRM lines in `journalctl -k`."
            stopped = Stopped(MissingPrerequisiteError(text), _shows_unloading(error))
        with self._lock:
            watchers, self._watchers, self._nvml = self._watchers, {}, None
        for watcher in watchers.values():
            watcher.stop()
        self._post(stopped, True)
        self._retired += watchers.values()
        self._shut_down(nvml, on_purpose=stopped.error is None)
        return stopped

    def _shut_down(self, nvml: Any, *, on_purpose: bool) -> None:
        """Only once no thread is inside NVML, because it frees what they use."""
        deadline = Deadline(listener.WAIT_SECONDS + 1)
        while any(thread.is_alive() for thread in self._callers()):
            # To let go of the GPUs it waits however long it takes, unless one is released meanwhile.
            if not self._closed and (on_purpose or deadline.expired):
                return
            time.sleep(_SECOND_TRY_SECONDS)
        for _ in range(self._starts):
            with suppress(nvml.NVMLError):
                nvml.nvmlShutdown()
        self._starts = 0

    def _callers(self) -> list[threading.Thread]:
        self._retired = [each for each in self._retired if any(t.is_alive() for t in each.threads())]
        return [*self._link_readers, *(thread for each in self._retired for thread in each.threads())]

    def _follow(self, nvml: Any) -> Stopped:
        started = Started(*read_versions(nvml), _driver_instance(), nvml.nvmlDeviceGetCount())
        self._post(started, True)
        count = started.gpu_count
        while not self._closed:
            stuck = {each.index for each in self._retired if each.thread.is_alive()}
            for index in set(range(count)) - self._watchers.keys() - stuck:
                telemetry = self._config.metrics_address is not None
                self._watchers[index] = Watcher(nvml, index, self._post, self._checks, telemetry=telemetry)
            self._sleep(RETRY_SECONDS if stuck else _CHECK_SECONDS)
            try:
                count = nvml.nvmlDeviceGetCount()
            except nvml.NVMLError as error:
                if error.value != nvml.NVML_ERROR_GPU_IS_LOST:  # Its watcher will say which.
                    time.sleep(_SECOND_TRY_SECONDS)  # A passing error must not cost every GPU its health.
                    count = nvml.nvmlDeviceGetCount()
            if started.driver_instance not in (None, _driver_instance()):
                return Stopped(MissingPrerequisiteError("The NVIDIA driver is being reloaded."))
        return Stopped(None)

    def _sleep(self, seconds: float) -> None:
        self._poked.wait(seconds)
        self._poked.clear()

    def _restart_would_help(self) -> bool:
        try:
            if time.monotonic() < self._trial_after or not _library_is_stale():
                return False
        except (GpunodeError, OSError):  # The library is being replaced at this moment.
            return False
        helps = _new_process_would_start(self.roots)
        self._trial_after = time.monotonic() + _TRIAL_SECONDS
        return helps


def _shows_unloading(error: BaseException | None) -> bool:
    """NVML says the same when it merely finds no device nodes, so the kernel has to agree."""
    return getattr(error, "value", None) == _DRIVER_NOT_LOADED and _driver_instance() is None
