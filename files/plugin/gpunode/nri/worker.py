"""Puts a time limit on work that cannot be interrupted, such as a read from a stalled disk."""

from __future__ import annotations

import queue
import threading
from typing import Callable, TypeVar

from ..module_utils.base.waiting import Deadline

_T = TypeVar("_T")


class LateError(Exception):
    pass


class Worker:
    """Runs one job at a time, so that jobs which never end do not pile up."""

    def __init__(self) -> None:
        self._idle = threading.Lock()

    def run(self, job: Callable[[], _T], seconds: float) -> _T:
        """The job's result or exception. After LateError, the job may still be running."""
        deadline = Deadline(seconds)
        ended: queue.SimpleQueue[_T | Exception] = queue.SimpleQueue()

        def work() -> None:
            try:
                ended.put(job())
            except Exception as error:
                ended.put(error)
            finally:
                self._idle.release()

        if not self._idle.acquire(timeout=seconds):
            raise LateError
        try:
            threading.Thread(target=work, daemon=True).start()
        except RuntimeError:
            self._idle.release()
            raise
        try:
            result = ended.get(timeout=max(deadline.remaining, 0))
        except queue.Empty:
            raise LateError from None
        if isinstance(result, Exception):
            raise result
        return result
