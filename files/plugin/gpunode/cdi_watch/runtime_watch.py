"""Asks the running container runtime whether it would give a new container its GPUs."""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Callable

from ..module_utils.base.errors import GpunodeError
from ..module_utils.base.files import version_of
from ..module_utils.base.paths import DEFAULT_HANDLER
from ..module_utils.kubelet.obstacles import CDI, TOOLKIT, Obstacle
from ..module_utils.runtime.live import SPEC_DIR, Live, reads_our_specs

# A restart shows in the socket. Only CRI-O also takes a new config without one.
_ASK_AGAIN_SECONDS = {"containerd": 60, "crio": 3}
# An answer outlasts a restart, so that a runtime which comes back as it was admits no pod in between.
_REMEMBER_SECONDS = 30
_FIX = "Run site.yml, and correct the tool that changed its config."


@dataclass(frozen=True)
class WatchedRuntime:
    name: str
    socket: str
    default_record: Path = DEFAULT_HANDLER
    """While this file exists, pods that name no RuntimeClass are meant to run under the toolkit."""

    def ask(self) -> Live | None:
        """None unless it answers."""
        try:
            # Only one is imported. CRI-O's brings in OpenSSL.
            if self.name == "crio":
                from ..module_utils.runtime.crio import status as crio

                return answer.live if (answer := crio.ask(self.socket)) else None
            from ..module_utils.runtime.containerd import live as containerd

            return containerd.ask(self.socket)
        except (GpunodeError, OSError):  # It ended between two questions.
            return None


class RuntimeWatch:
    def __init__(self, runtime: WatchedRuntime, clock: Callable[[], float] = time.monotonic) -> None:
        self._runtime, self._clock = runtime, clock
        self._asked_at: object = None
        self._due = self._trusted_until = 0.0
        self._found: list[Obstacle] = []

    def obstacles(self) -> list[Obstacle]:
        """Silence is no obstacle. This blocks for as long as a hung runtime is waited for."""
        versions = version_of(Path(self._runtime.socket)), version_of(self._runtime.default_record)
        if versions != self._asked_at or self._clock() >= self._due:
            if live := self._runtime.ask():
                self._asked_at, self._found = versions, list(judge(self._runtime, live))
                self._due = self._clock() + _ASK_AGAIN_SECONDS[self._runtime.name]
            elif self._clock() >= self._trusted_until:
                self._found = []
                return []
            else:
                return self._found
        self._trusted_until = self._clock() + _REMEMBER_SECONDS
        return self._found


def judge(runtime: WatchedRuntime, live: Live) -> Iterator[Obstacle]:
    """What keeps this runtime from delivering GPUs, through CDI and through the toolkit."""

    def obstacle(cause: str, affects: str, fault: str) -> Obstacle:
        reason = f"{runtime.name} runs with {fault}, so new containers would not get their GPUs. {_FIX}"
        return Obstacle(cause, affects, reason)

    if not live.cdi:
        yield obstacle("cdi_off", CDI, "CDI off")
    elif not reads_our_specs([*live.spec_dirs, *(str(Path(it).resolve()) for it in live.spec_dirs)]):
        yield obstacle("cdi_spec_dirs", CDI, f"no {SPEC_DIR} among its CDI directories")
    toolkits = [name for name in live.handlers if _may_be_toolkit(name, live)]
    if not toolkits:
        yield obstacle("no_nvidia_handler", TOOLKIT, "no handler for the NVIDIA Container Toolkit")
    elif runtime.default_record.exists() and live.default_runtime not in toolkits:
        yield obstacle("default_handler", TOOLKIT, f"the default handler {live.default_runtime}")


def _may_be_toolkit(handler: str, live: Live) -> bool:
    """A handler that is named for NVIDIA may also reach the toolkit through a wrapper."""
    options = live.handlers[handler]
    program = Path(options.get("BinaryName") or options.get("runtime_path") or "runc").name
    return program.startswith("nvidia") or (handler.startswith("nvidia") and program not in ("runc", "crun"))
