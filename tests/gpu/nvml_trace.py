"""`python -m gpu.nvml_trace`: runs the product's readers, and prints each NVML call, answer and time."""

from __future__ import annotations

import ctypes
import inspect
import json
import math
import re
import time
from collections.abc import Callable
from typing import Any

import pynvml

from gpunode.module_utils.gpu.nvml import health, library, mig_geometry, read_inventory, topology

# The calls that change nothing. Any other is refused.
_READS = re.compile(r"nvml(Init|Shutdown|ErrorString|EventSet|\w+?Get[A-Z]|\w+?Is[A-Z]|DeviceRegisterEvents)")


def _each_gpu(read: Callable[[Any, int], object]) -> Callable[[], None]:
    def reader() -> None:
        with library.session() as nvml:
            for index in range(nvml.nvmlDeviceGetCount()):
                read(nvml, index)

    return reader


def _inventory() -> None:
    gpus = read_inventory().gpus
    with library.session() as nvml:
        topology.read_links(nvml, gpus)


def _gauges(nvml: Any, index: int) -> None:
    handle = nvml.nvmlDeviceGetHandleByIndex(index)
    health.read_telemetry(nvml, index)
    health.read_vitals(nvml, handle)
    health.read_layout(nvml, handle)


def _xids(nvml: Any, index: int) -> None:
    if (subscription := health.subscribe(nvml, index)) is not None:
        health.next_xid(nvml, subscription, 0.05)
        health.free(nvml, subscription)


READERS: dict[str, Callable[[], object]] = {
    "inventory": _inventory,
    "gauges": _each_gpu(_gauges),
    "xids": _each_gpu(_xids),
    "mig": mig_geometry.read_survey,
}


class Trace:
    def __init__(self) -> None:
        self.calls: list[dict[str, Any]] = []
        self._handles: dict[int | None, int] = {}

    def wrap(self, name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def traced(*arguments: Any, **options: Any) -> Any:
            if not _READS.match(name):
                raise RuntimeError(f"{name} may change a GPU, so it is not called.")
            call: dict[str, Any] = {"function": name}
            self.calls.append(call)
            start = time.perf_counter()
            try:
                call["answer"] = answer = function(*arguments, **options)
            except pynvml.NVMLError as error:
                call["error"] = error.value
                raise
            finally:
                call["ms"] = round((time.perf_counter() - start) * 1000, 3)
                # After the call, as some answers come in an argument.
                call.update(self.plain({**call, "arguments": [*arguments, *options.values()]}))
            return answer

        return traced

    def plain(self, value: Any) -> Any:
        """The value as JSON can hold it. A handle gets a number, which it keeps."""
        value = getattr(value, "_obj", value)  # What ctypes.byref points at.
        if isinstance(value, (ctypes.Structure, ctypes.Union)):
            # Past pynvml's own __getattribute__, which takes all bytes for text.
            value = {name: getattr(type(value), name).__get__(value) for name, *_ in value._fields_}
        if isinstance(value, dict):
            return {key: self.plain(item) for key, item in value.items()}
        if isinstance(value, (list, tuple, ctypes.Array)):
            return [self.plain(item) for item in value]
        if isinstance(value, ctypes._Pointer):
            address = ctypes.cast(value, ctypes.c_void_p).value
            return f"handle {self._handles.setdefault(address, len(self._handles))}"
        value = getattr(value, "value", value)
        if isinstance(value, bytes):
            return value.decode(errors="backslashreplace")
        # A union's bits may be NaN when they are read as a float.
        finite = isinstance(value, float) and math.isfinite(value)
        return value if finite or value is None or isinstance(value, (int, str)) else str(value)


def main() -> None:
    trace, found = Trace(), {}
    for name, function in list(vars(pynvml).items()):
        if re.match(r"nvml(?!Struct|Friendly|Exception)[A-Z]", name) and inspect.isfunction(function):
            setattr(pynvml, name, trace.wrap(name, function))
    for name, reader in READERS.items():
        trace.calls, failure = [], None
        try:
            reader()
        except Exception as error:  # The other readers' calls are still worth having.
            failure = f"{type(error).__name__}: {error}"
        found[name] = {"failure": failure, "calls": trace.calls}
    print(json.dumps(found))


if __name__ == "__main__":
    main()
