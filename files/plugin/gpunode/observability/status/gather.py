"""Joins the plugin's snapshot, or else the node's own state, with the kubelet's list of pods."""

from __future__ import annotations

import hashlib
import threading
from collections import defaultdict
from concurrent.futures import Future
from concurrent.futures import TimeoutError as NoAnswerError
from typing import Any, Callable, TypeVar

from ...agent.state import NodeState
from ...health import quarantine, store
from ...kubelet.pod_resources import Holding, PodResourcesError, annotated, list_holdings
from ...module_utils.base import paths
from ...module_utils.base.errors import GpunodeError
from ...module_utils.gpu import known_gpus
from ...module_utils.gpu.faults import describe, missing_faults, stacked, with_quarantine
from ...module_utils.gpu.inventory import Inventory, devices_of
from ...module_utils.gpu.nvml import read_inventory
from ...module_utils.kubelet.device_list import uuid_of
from ...module_utils.nri import reservations
from ...module_utils.plugin_config.model import Config
from .. import snapshot
from ..snapshot import DeviceSummary, Summary, summarize

T = TypeVar("T")
Json = dict[str, Any]

_VERSION = 1
_KUBELET_SECONDS = 3
_NVML_SECONDS = 30


def gather(config: Config) -> Json:
    """The document that `--json` prints. A source that fails becomes one of its problems."""
    problems: list[str] = []
    try:
        published = snapshot.read(config.state_dir)
        running = published is not None
    except snapshot.SnapshotError as error:
        published, running = None, True
        problems.append(str(error))
    summary = published or _without_plugin(config)

    socket = config.pod_resources_socket
    if socket == paths.POD_RESOURCES_SOCKET:
        # The plugin was told where a kubelet with another root directory keeps it.
        socket = snapshot.last_socket(config.state_dir) or socket
    try:
        holdings = list_holdings(socket, _KUBELET_SECONDS)
    except PodResourcesError as error:
        holdings = None
        problems.append(str(error))
    try:
        by_annotation = annotated(reservations.live(config.state_dir))
    except GpunodeError as error:
        by_annotation = []
        problems.append(str(error))
    pods = _pods_by_uuid([*(holdings or ()), *by_annotation])

    def with_pods(unit: DeviceSummary) -> Json:
        # A plugin that cannot write its snapshot cannot store its faults either.
        doubtful = running and not published and unit["health"] == "healthy"
        return {
            **unit,
            "health": "unknown" if doubtful else unit["health"],
            "pods": pods.pop(unit["uuid"], []),
        }

    gpus = [
        {**with_pods(gpu), "mig_devices": [with_pods(mig) for mig in gpu["mig_devices"]]}
        for gpu in summary["gpus"]
    ]
    problems.extend(
        f"Pod {pod['namespace']}/{pod['name']} holds {uuid}, which NVML does not show."
        for uuid in pods
        for pod in pods[uuid]
    )
    return {
        "version": _VERSION,
        "running": running,
        "offer_known": published is not None,
        "pods_known": holdings is not None,
        "pod_resources_socket": str(socket),
        "config": _config_entry(**summary["config"]),
        "resources": summary["resources"],
        "held": summary["held"],
        # A plugin of an earlier release may still run.
        "reservations": list(summary.get("reservations", {}).values()),
        "reserved": summary.get("reserved", {}),
        "gpus": gpus,
        "unreadable": summary["unreadable"],
        "problems": list(dict.fromkeys([*summary["problems"], *problems])),
    }


def _pods_by_uuid(holdings: list[Holding]) -> dict[str, list[Json]]:
    ids = defaultdict(list)
    for one in holdings:
        ids[uuid_of(one.device_id), one.namespace, one.pod, one.container, one.resource].append(one.device_id)
    pods = defaultdict(list)
    for (uuid, namespace, name, container, resource), held in sorted(ids.items()):
        pod = {"namespace": namespace, "name": name, "container": container}
        pods[uuid].append({**pod, "resource": resource, "device_ids": held})
    return pods


def _config_entry(file: str | None, text: str | None, error: str | None) -> Json:
    """The digest is taken here, because hashlib would cost the plugin 4 MiB."""
    digest = None if text is None else hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()
    return {"file": file, "sha256": digest, "error": error}


def _without_plugin(config: Config) -> Summary:
    """What NVML shows, with the faults and the quarantine that are stored."""
    problems: list[str] = []

    def attempt(read: Callable[[], T]) -> T | None:
        try:
            return read()
        except GpunodeError as error:
            problems.append(str(error))
            return None

    inventory = attempt(lambda: _read_inventory_in_time(config))
    stored = attempt(lambda: store.read_faults(config.state_dir)) or {}
    kept_out = attempt(lambda: quarantine.read(config.state_dir)) or {}
    faults = with_quarantine(stacked(stored, missing_faults(inventory) if inventory else {}), kept_out)
    shown = devices_of(inventory.listed if inventory else ())
    if inventory:
        problems.extend(str(gpu) for gpu in inventory.unreadable if not gpu.known)
        problems.extend(filter(None, [inventory.numbering_error]))
    else:
        problems.extend(map(str, known_gpus.off_the_bus(config.state_dir)))
    problems.extend(
        f"{uuid}, which NVML does not show: {describe(it)}"
        for uuid, it in faults.items()
        if uuid not in shown
    )
    return summarize(
        NodeState(config, inventory, faults=faults, quarantined=frozenset(kept_out), problems=tuple(problems))
    )


def _read_inventory_in_time(config: Config) -> Inventory:
    """A reading gives up on one GPU by itself, but a stuck driver can block NVML's very start."""
    result: Future[Inventory] = Future()

    def read() -> None:
        try:
            result.set_result(read_inventory(config.library_roots, config.state_dir))
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=read, daemon=True).start()
    try:
        return result.result(_NVML_SECONDS)
    except NoAnswerError:
        raise GpunodeError(
            f"NVML did not answer within {_NVML_SECONDS} s. Look for NVRM lines in `journalctl -k`."
        ) from None
