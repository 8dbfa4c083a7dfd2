"""The main loop of `gpunode serve`: the sockets, the signals and systemd."""

from __future__ import annotations

import logging
import os
import signal
import sys
from collections.abc import Collection, Iterator, Set
from functools import partial
from pathlib import Path
from typing import Callable

from ..agent.config_watch import ConfigWatch
from ..agent.confinement import BoundDirectories, DeviceRules
from ..agent.planner import Planner
from ..agent.reconciler import REST_SECONDS, TICK_SECONDS, Alarm, Follower
from ..agent.view import View
from ..daemon import footprint, notify, signals
from ..kubelet.sockets import claim_folder
from ..module_utils.base.errors import GpunodeError
from ..module_utils.plugin_config.model import Config
from .endpoint import Endpoint

log = logging.getLogger(__name__)

_HURRIED_SECONDS = 0.002


def serve(load: Callable[[], Config]) -> None:
    """Keep every resource served and registered until a signal says to stop."""
    alarm = Alarm()
    watch = ConfigWatch(load)
    claim_folder(watch.first.socket_folder)
    bound = BoundDirectories([watch.first.socket_folder, watch.first.pod_resources_socket.parent])
    follower = Follower(watch, alarm.ring)
    stop_signals = signals.catch(alarm.ring, follower.reload)
    follower.take_first_look()
    footprint.resume_collector()
    planner, monitor = follower.planner, follower.monitor
    if address := planner.view.config.metrics_address:
        from ..observability import metrics  # Here, because it would cost every plugin several MiB.

        listen = partial(metrics.start, address, lambda: planner.view, lambda: monitor.telemetry)
        metrics.keep_trying(listen, follower.note_metrics_problem)
    endpoints: dict[str, Endpoint] = {}
    try:
        for resource in planner.view.resources:
            endpoints[resource] = Endpoint(resource, planner, alarm.ring)
            endpoints[resource].open()
        follower.start()
        notify.notify_ready()
        _keep_serving(endpoints, follower, alarm, stop_signals, bound)
    finally:
        for endpoint in endpoints.values():
            endpoint.close()
    if stop_signals:
        log.info("Stopping on %s", stop_signals[0].name)
    else:
        log.info("Starting again, because a process cannot change its NVML library")
        os.execv(sys.executable, Path("/proc/self/cmdline").read_bytes().split(b"\0")[:-1])


def _keep_serving(
    endpoints: dict[str, Endpoint],
    follower: Follower,
    alarm: Alarm,
    stop_signals: list[signal.Signals],
    bound: BoundDirectories,
) -> None:
    planner, watchdog = follower.planner, notify.Watchdog(follower.responsive)
    # A restart renews a unit's device rules. A pod's come from the runtime.
    rules = DeviceRules(planner.view.config.state_dir) if "INVOCATION_ID" in os.environ else None
    view, summaries, shown = None, {}, None
    while not (stop_signals or follower.monitor.observation.needs_restart):
        if follower.failed():
            raise GpunodeError("Stopping, because the GPUs' health is no longer followed. See above for why.")
        # A node can have thousands of mounts, so they are not read while the kubelet is connected.
        if not (endpoints and all(endpoint.settled for endpoint in endpoints.values())):
            bound.require_current()
        if rules:
            rules.require_current()
        if view is not planner.view:
            view = planner.view
            summaries = {resource: _summary(resource, view) for resource in view.resources}
        _match(endpoints, summaries.keys(), planner, alarm)
        states = []
        for resource, summary in summaries.items():
            # Each may wait seconds for a kubelet.
            if stop_signals:
                return
            states.append(endpoints[resource].maintain(summary))
            watchdog.feed()
        status = "; ".join(dict.fromkeys([*(states or ["No GPU to advertise"]), *_concerns(view)]))
        if status != shown:
            log.info("%s", status)
            notify.notify_status(status)
            shown = status
        watchdog.feed()
        alarm.sleep(min(_pause(endpoints.values()), watchdog.interval or REST_SECONDS))


def _pause(endpoints: Collection[Endpoint]) -> float:
    if any(endpoint.hurried for endpoint in endpoints):
        return _HURRIED_SECONDS
    return REST_SECONDS if all(endpoint.settled for endpoint in endpoints) else TICK_SECONDS


def _match(endpoints: dict[str, Endpoint], resources: Set[str], planner: Planner, alarm: Alarm) -> None:
    """An endpoint outlasts its resource until the kubelet has been told that no device is left."""
    for resource in endpoints.keys() - resources:
        if not endpoints[resource].watched:
            endpoints.pop(resource).close()
    for resource in resources - endpoints.keys():
        endpoints[resource] = Endpoint(resource, planner, alarm.ring)


def _summary(resource: str, view: View) -> str:
    devices = view.resources[resource].values()
    return f"{resource}: {sum(not view.fault(device) for device in devices)} healthy of {len(devices)}"


def _concerns(view: View) -> Iterator[str]:
    if view.waiting:
        yield f"{len(view.waiting)} waiting for pods to end"
    if view.config_error:
        yield f"Keeping the last good config. {view.config_error}"
    yield from view.problems
