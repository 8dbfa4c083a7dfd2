"""Runs a Monitor with the settings given, and prints its observation at each change or line of input."""

import json
import os
import sys
import threading
import time
from dataclasses import asdict, replace
from pathlib import Path

import pynvml

from gpunode.health import session, watcher
from gpunode.health.monitor import Monitor
from gpunode.module_utils.base.errors import GpunodeError
from gpunode.module_utils.gpu.faults import describe
from gpunode.module_utils.plugin_config.model import Config

settings = json.loads(sys.argv[1])
watcher.POLL_SECONDS = settings.pop("poll", 0.05)
watcher.HUNG_SECONDS = settings.pop("hung", 60)
session.RETRY_SECONDS = 0.05
watcher.WAIT_SECONDS = watcher.RESUBSCRIBE_SECONDS = 0.2
printing = threading.Lock()


def delayed(call, seconds):
    def slow_call(*arguments):
        time.sleep(seconds)
        return call(*arguments)

    return slow_call


for name, seconds in settings.pop("delays", {}).items():
    setattr(pynvml, name, delayed(getattr(pynvml, name), seconds))


def show():
    monitor.note_withdrawn(monitor.observation.changing)
    with printing:
        telemetry = {uuid: asdict(gauges) for uuid, gauges in monitor.telemetry.items()}
        extras = {"telemetry": telemetry, "nvml_starts": pynvml._nvmlLib_refcount}
        seen = monitor.observation
        extras["unhealthy"] = {uuid: describe(fault) for uuid, fault in seen.faults.items()}
        print(json.dumps({**asdict(replace(seen, faults={})), **extras}, default=sorted), flush=True)


monitor = Monitor(Config(state_dir=Path(settings.pop("state_dir")), **settings), os.environ, show)
try:
    monitor.start()
except GpunodeError as error:
    sys.exit(f"{type(error).__name__}: {error}")
for _ in sys.stdin:
    show()
printing.acquire()  # Python aborts if it exits while a daemon thread prints.
sys.exit(0 if monitor.alive() else "The monitor has died.")
