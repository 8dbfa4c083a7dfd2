"""Waits for one GPU's XIDs, on a thread that makes no call which the GPU could hang."""

from __future__ import annotations

import threading
import time
from contextlib import suppress
from typing import Any, Callable

from ..module_utils.gpu.nvml import events
from ..module_utils.gpu.nvml.events import Xid

WAIT_SECONDS = 5.0
_SHORTEST_WAIT_SECONDS = 0.05
_MOST_LEFT_OVER = 100


class Listener:
    def __init__(
        self, nvml: Any, event_set: Any, on_xid: Callable[[Xid], None], on_failure: Callable[[], None]
    ) -> None:
        self._nvml, self._events = nvml, event_set
        self._on_xid, self._on_failure = on_xid, on_failure
        self._retired = threading.Event()
        self.error: Exception | None = None
        self.thread = threading.Thread(target=self._run, name="health-events", daemon=True)
        self.thread.start()

    def retire(self) -> None:
        self._retired.set()

    def _run(self) -> None:
        try:
            while not self._retired.is_set():
                began = time.monotonic()
                if xid := events.next_xid(self._nvml, self._events, WAIT_SECONDS):
                    self._on_xid(xid)
                elif time.monotonic() - began < _SHORTEST_WAIT_SECONDS:
                    time.sleep(_SHORTEST_WAIT_SECONDS)
        except Exception as error:
            self.error = error
            self._on_failure()
        # What comes before the next set is registered is in this one only.
        self._retired.wait()
        with suppress(self._nvml.NVMLError):
            for _ in range(_MOST_LEFT_OVER):
                if not (xid := events.next_xid(self._nvml, self._events, 0)):
                    break
                self._on_xid(xid)
        events.free(self._nvml, self._events)
