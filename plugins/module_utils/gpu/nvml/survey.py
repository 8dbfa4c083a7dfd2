"""One reading of a whole node, for the commands and modules that ask once."""

from __future__ import annotations

import queue
import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Callable, TypeVar

from ...base import paths
from ...base.errors import GpunodeError
from .. import known_gpus
from ..inventory import Gpu, Inventory, UnreadableGpu
from . import library
from .gpus import read_gpu, read_versions
from .progress import LOOK_SECONDS, Progress
from .topology import read_links

# Without persistence mode, the driver takes a second or two to start each idle GPU, one by one.
_PATIENCE_SECONDS = 5.0

_T = TypeVar("_T")


def read_inventory(roots: Iterable[Path] = (), state_dir: Path | None = None) -> Inventory:
    """Describe every GPU that answers, and list those that do not, under the indices that the node keeps."""
    return known_gpus.numbered(_read_nvml(roots), state_dir or paths.PLUGIN_STATE)


def _read_nvml(roots: Iterable[Path]) -> Inventory:
    nvml = Progress(library.start(roots))
    hung = False
    try:
        driver, cuda = read_versions(nvml)
        found = _side_by_side(
            nvml, [partial(_read, nvml, index) for index in range(nvml.nvmlDeviceGetCount())]
        )
        gpus = tuple(gpu for gpu in found if isinstance(gpu, Gpu))
        (links,) = _side_by_side(nvml, [partial(read_links, nvml, gpus)])
        hung = links is None or None in found
    except nvml.NVMLError as error:
        raise GpunodeError(
            f"NVML started but then failed: {error}. Look for NVRM lines in `journalctl -k`."
        ) from error
    finally:
        if not hung:  # It would wait for the call that hangs, or free what that call still uses.
            with suppress(nvml.NVMLError):
                nvml.nvmlShutdown()
    unreadable = tuple(
        gpu or UnreadableGpu(index, f"no answer within {_PATIENCE_SECONDS:g} s")
        for index, gpu in enumerate(found)
        if not isinstance(gpu, Gpu)
    )
    return Inventory(driver, cuda, gpus, unreadable, links or ())


def _read(nvml: Any, index: int) -> Gpu | UnreadableGpu:
    try:
        return read_gpu(nvml, index)
    except nvml.NVMLError as error:
        return UnreadableGpu(index, str(error))


def _side_by_side(nvml: Progress, jobs: Sequence[Callable[[], _T]]) -> list[_T | None]:
    """Each job's result, or None for those still running once no call has returned for a while.

    A call into a hung GPU cannot be interrupted. An executor would wait for it when the process
    exits, so these are daemon threads.
    """
    ended: queue.SimpleQueue[tuple[int, _T | Exception]] = queue.SimpleQueue()

    def work(position: int) -> None:
        try:
            ended.put((position, jobs[position]()))
        except Exception as error:
            ended.put((position, error))

    nvml.mark()
    for position in range(len(jobs)):
        threading.Thread(target=work, args=(position,), daemon=True).start()
    results: list[_T | None] = [None] * len(jobs)
    running = len(jobs)
    while running and nvml.stalled_for() < _PATIENCE_SECONDS:
        with suppress(queue.Empty):
            position, result = ended.get(timeout=LOOK_SECONDS)
            if isinstance(result, Exception):
                raise result
            results[position], running = result, running - 1
    return results
