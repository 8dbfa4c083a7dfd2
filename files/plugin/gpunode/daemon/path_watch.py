"""Says when the files behind some paths may have changed, so that no loop has to poll them."""

from __future__ import annotations

import ctypes
import logging
import os
import select
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Callable

log = logging.getLogger(__name__)

_LIBC = ctypes.CDLL(None, use_errno=True)
# From <sys/inotify.h>.
_WRITTEN = 0x2 | 0x4  # IN_MODIFY, IN_ATTRIB
_CAME = 0x80 | 0x100  # IN_MOVED_TO, IN_CREATE
_WENT = 0x40 | 0x200  # IN_MOVED_FROM, IN_DELETE
_ITSELF_WENT = 0x400 | 0x800  # IN_DELETE_SELF, IN_MOVE_SELF
_HOW = 0x2000000 | 0x20000000  # IN_DONT_FOLLOW, IN_MASK_ADD

_MOST_LINKS = 40  # The kernel's own limit for one path.
_POLL_SECONDS = 0.5
# Changes come in bursts, and a socket is there a moment before it listens.
_BURST_SECONDS = 0.02


def start(
    paths: Iterable[Path], on_change: Callable[[], None], at_once: Callable[[], None] = lambda: None
) -> threading.Thread:
    """Calls back once at the start, and after each change. A directory stands for all that is in it.

    A path need not exist. inotify misses a new mount, and another machine's write to a shared disk.
    `at_once` is called at the first sign of a change, without waiting for the rest of its burst.
    """
    absolute = [path.absolute() for path in paths]
    thread = threading.Thread(target=_run, args=(absolute, on_change, at_once), name="paths", daemon=True)
    thread.start()
    return thread


def _run(paths: list[Path], on_change: Callable[[], None], at_once: Callable[[], None]) -> None:
    warned = False
    while True:
        try:
            # Afresh each time, because a change may have moved what a path leads to.
            with open(_checked(_LIBC.inotify_init1(os.O_CLOEXEC)), "rb", buffering=0) as events:
                for path in paths:
                    _follow(events.fileno(), path, _MOST_LINKS)
                on_change()
                waiting = select.poll()
                waiting.register(events, select.POLLIN)
                waiting.poll()
                at_once()
            time.sleep(_BURST_SECONDS)
        except OSError as error:  # Busy nodes do run out of inotify instances.
            if not warned:
                log.warning("Polling for changed files, because inotify fails: %s", error.strerror)
                warned = True
            on_change()
            time.sleep(_POLL_SECONDS)


def _follow(events: int, path: Path, links_left: int) -> None:
    """Watch each step that the kernel takes to resolve the path, and what is at its end."""
    here, *names = (Path(part) for part in path.parts)
    for done, name in enumerate(names, 1):
        step = here / name
        if not _watch(events, step, _ITSELF_WENT):
            _watch(events, here, _CAME)
            if not _watch(events, step, _ITSELF_WENT):  # It may have come just before that.
                return
        if target := _target(step):
            _watch(events, step, _WRITTEN)
            if links_left:
                _follow(events, here.joinpath(target, *names[done:]), links_left - 1)
            return
        here = step
    _watch(events, here, _WRITTEN | _CAME | _WENT)
    entries: list[Path] = []
    with suppress(OSError):
        entries = [entry for entry in here.iterdir() if entry.is_symlink() and not entry.is_dir()]
    for entry in entries:
        _follow(events, entry, links_left)


def _watch(events: int, path: Path, mask: int) -> bool:
    """False if there is no such file."""
    try:
        _checked(_LIBC.inotify_add_watch(events, os.fsencode(path), mask | _HOW))
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True


def _target(path: Path) -> Path | None:
    with suppress(OSError):
        return path.readlink()
    return None


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
