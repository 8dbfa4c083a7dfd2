"""Gives device plugins five seconds to register with a kubelet that starts, before it admits any pod.

The kubelet's sync loop admits the pods in its first round after the device manager has started, which can be
the next millisecond. Until then the loop sleeps between rounds, twice as long each time up to five seconds.
The device manager begins by reading its checkpoint, so a lease on that file holds it until such a sleep has
just begun. The kernel ends the lease with this process, or 45 s after the kubelet has asked.
"""

from __future__ import annotations

import fcntl
import logging
import queue
import re
import signal
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Callable

from ..kubelet.sockets import listens
from ..module_utils.base.waiting import Deadline
from ..module_utils.host import systemd

log = logging.getLogger(__name__)

# A line of the journal, with its monotonic time. The loop logs this before each sleep.
_SLEEP = re.compile(rb"\[ *(\d+\.\d+)\].*Skipping pod synchronization")
_SLEEP_BEFORE_LONGEST = 3.2
# Longer than any sleep. Where the kubelet logs elsewhere, it also ends just after the first long one begins.
_SILENCE_SECONDS = 7.0
_FRESH_SECONDS = 1
_HOLD_SECONDS = 30
_KUBELET_SECONDS = 900  # An agent of k3s starts its kubelet only once it has reached a server.
_LOOK_SECONDS = 0.05


def give(checkpoint: Path, kubelet_socket: Path, pod_resources: Path, on_leased: Callable[[], None]) -> None:
    """Return once the device manager has been let go. The kubelet may start after `on_leased`."""
    deadline = Deadline(_KUBELET_SECONDS)
    with checkpoint.open("rb") as file:
        leased = _lease(file.fileno())
        on_leased()
        while not deadline.expired and not listens(kubelet_socket):
            time.sleep(_LOOK_SECONDS)
            if not leased:
                leased = _lease(file.fileno())
            elif fcntl.fcntl(file, fcntl.F_GETLEASE) != fcntl.F_WRLCK:
                if listens(pod_resources):
                    _wait_for_long_sleep()
                    log.info("The kubelet's device manager starts now, ahead of the pods' admission")
                    return
                # No kubelet is starting, so this reader is another, such as `gpunode status`.
                fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
                leased = False


def _lease(descriptor: int) -> bool:
    """Make every other open of the file wait. False while it is open elsewhere."""
    # Unlike SIGIO, it does not end the process. The end of a lease resets it.
    fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
    try:
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_WRLCK)
    except BlockingIOError:
        return False
    return True


def _wait_for_long_sleep() -> None:
    sleeps: queue.SimpleQueue[float] = queue.SimpleQueue()

    def follow(lines: Iterable[bytes]) -> None:
        for found in filter(None, map(_SLEEP.match, lines)):
            sleeps.put(float(found[1]))

    deadline = Deadline(_HOLD_SECONDS)
    journal = systemd.follow_journal()
    threading.Thread(target=follow, args=(journal.stdout,), daemon=True).start()
    with suppress(queue.Empty):
        before = sleeps.get(timeout=_SILENCE_SECONDS)
        while not deadline.expired:
            began = sleeps.get(timeout=_SILENCE_SECONDS)
            # The journal notes a line a little after its time, and not always equally late.
            if began - before > 0.8 * _SLEEP_BEFORE_LONGEST and time.monotonic() - began < _FRESH_SECONDS:
                break
            before = began
    journal.kill()
    journal.wait()
