"""Keeps the long-running plugin small, and quick to start."""

from __future__ import annotations

import ctypes
import gc
import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

_M_ARENA_MAX = -8
# gRPC and protobuf import these, and use them only for asyncio servers and without protobuf's C core.
# On 8 GPUs, deferring them saves 7 of 44 MiB resident and a fifth of the start's CPU time.
# Most of that is asyncio, which brings in OpenSSL.
_SELDOM_USED = ("asyncio", "grpc.aio", "google.protobuf.internal.python_message")


class _Deferred(ModuleType):
    """Imports its module at the first use. importlib's LazyLoader takes an `import` statement for one."""

    def __getattr__(self, name: str) -> object:
        if name.startswith("__"):
            raise AttributeError(name)
        self.withdraw()
        return getattr(importlib.import_module(self.__name__), name)

    def withdraw(self) -> None:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]


def pause_collector() -> None:
    """What a start makes is mostly modules. They are never garbage, so collecting them is wasted.

    On 8 GPUs, it would add a tenth to the start's CPU time.
    """
    gc.disable()


def resume_collector() -> None:
    gc.freeze()
    gc.enable()


@contextmanager
def lean_imports() -> Iterator[None]:
    """Import gRPC inside this, before any thread starts."""
    # glibc would give each thread a heap of its own, and there are two threads for each GPU.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_ARENA_MAX, 1)
    deferred = [_Deferred(name) for name in _SELDOM_USED]
    for module in deferred:
        sys.modules.setdefault(module.__name__, module)
    try:
        yield
    finally:
        for module in deferred:
            module.withdraw()
