"""The node's side of verification: from the PCI bus to the kubelet. `gpunode doctor` runs it too."""

from __future__ import annotations

import shutil
import time
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from ...base.entry import Result
from ...base.errors import GpunodeError
from ...base.process import search_path
from ...device_plugin import delivery
from ...driver import fabric, modules
from ...gpu.inventory import Gpu, Inventory
from ...gpu.nvml import read_inventory
from ...host import systemd
from ...kubelet import devices
from ...kubelet.plugin_status import Status
from ...labels import install
from ...maintenance.clients import FABRIC_MANAGER
from ...mig import unit
from ...nri import install as nri
from ...runtime.containerd import live as containerd
from ...runtime.crio import status as crio
from ...runtime.live import Features
from ...toolkit import closing, settings
from ..chain import Findings, at, in_order
from ..facts import Facts
from ..preflight import problems
from . import annotated_pods, hardware, missing_devices, offering, pending
from . import audit as auditing
from .offering import Offering


def check(
    facts: Facts, nri_wanted: bool = False, patience: float = 0, *, audit: bool = False, alone: bool = False
) -> Result:
    """The plugin's problems are kept apart, as they do not count on a node that is labelled to have none.

    `patience` is the seconds that the kubelet may lag behind. `alone` says that no controller follows.
    """
    found, offer, checked = problems.by_link(facts), Offering({}), ["pci"]
    more: Result = {"driver": None, "gpus": [], "devices": [], "labels": None}
    if inventory := _driver(facts, found, checked):
        found.update({**at("mig", unit.problems()), **_kubelet_problems(facts)})
        if nri_wanted or facts.nri_installed:
            found.update(at("nri", nri.problems(runtime_runs=bool(facts.runtime and facts.runtime.running))))
            more["warnings"] = list(nri.warnings())
            if facts.runtime and facts.runtime.running:
                found.update(at("nri", annotated_pods.problems(facts.runtime.socket)))
            checked.append("nri")
        offer = _plugin(facts, inventory, None if found else patience, checked)
        if alone:
            found.update(_live_runtime(facts, offer, checked))
        more.update(
            driver=inventory.driver_version,
            gpus=[gpu.name for gpu in inventory.gpus],
            devices=[
                *({**asdict(gpu), "health": _health(gpu, offer.status)} for gpu in inventory.gpus),
                *hardware.missing_devices(inventory),
            ],
            labels=install.read_labels(None)[0] if offer.expected and not (found or offer.problems) else None,
        )
        if facts.runtime and facts.runtime.running:
            minors = auditing.minors_of(more["devices"])
            found.update(at("runtime", missing_devices.problems(facts.runtime.socket, minors)))
    toolkit, expected = settings.accepts(), offer.expected
    # Without NVML, no container's GPUs can be matched with the kubelet's IDs.
    audited, socket = audit and bool(more["devices"]), facts.runtime.socket if facts.runtime else None
    return {
        **more,
        "problems": in_order(found),
        "plugin_problems": in_order(offer.problems),
        "links": {**found, **offer.problems},
        "checked": checked,
        "pending": pending.read(facts),
        "audit": [*auditing.findings(socket, more["devices"]), *auditing.open_toolkit(facts)]
        if audited
        else [],
        "toolkit_closes": closing.outlook() if facts.toolkit_open else None,
        "plugin_running": offer.running,
        "nri": facts.nri_installed,
        "expected": expected and sum(counts["capacity"] for counts in expected.counts.values()),
        "resources": expected and expected.counts,
        "quarantined": expected.quarantined if expected else [],
        "waiting": expected.waiting if expected else [],
        "annotated": expected.annotated if expected else [],
        "shared": expected.shared if expected else [],
        "strategies": offer.strategies,
        "toolkit_takes_mounts": toolkit.mounts,
        "toolkit_takes_variable": toolkit.variable,
        "toolkit_takes_annotations": settings.takes_annotations(),
    }


def _driver(facts: Facts, found: Findings, checked: list[str]) -> Inventory | None:
    """Adds to `found` and `checked` as far as the fabric."""
    if facts.gpu_node and not facts.release:
        found["The node is not provisioned. Run site.yml."] = "module" if modules.absent() else "plugin"
    if not (facts.gpu_node and facts.root and facts.release):
        return None
    checked += ["module", "nvml"]
    for module in modules.absent():
        found[f"The kernel module {module} is not loaded, and CUDA needs it. Run `modprobe {module}`."] = (
            "module"
        )
    try:
        inventory = read_inventory()
    except GpunodeError as error:
        found.update({**hardware.findings(facts, None), str(error): "nvml"})
        return None
    found.update(hardware.findings(facts, inventory))
    if facts.bus.switched:
        all_answer = len(inventory.gpus) >= len(facts.bus.gpus) and "nvml" not in found.values()
        found.update(at("fabric", _fabric_problems(gpus_answer=all_answer)))
    checked += ["fabric", "mig"]
    return inventory


def _fabric_problems(gpus_answer: bool) -> Iterator[str]:
    if not systemd.status(FABRIC_MANAGER).active:
        yield (
            "The fabric manager is not running, so CUDA fails on this NVSwitch system. "
            f"See `systemctl status {FABRIC_MANAGER}`."
        )
    elif gpus_answer and shutil.which("nvidia-smi", path=search_path()):
        try:
            fabric.wait(0)
        except GpunodeError as error:
            yield str(error)


def _plugin(facts: Facts, inventory: Inventory, patience: float | None, checked: list[str]) -> Offering:
    """With no `patience`, an earlier link is broken, and the kubelet's list would only repeat that."""
    deadline = time.monotonic() + (patience or 0)
    while True:
        offer = offering.examine(inventory, facts.plugin_in_pod)
        if facts.kubelet and facts.kubelet.running:
            offer.problems.update(at("plugin", offering.moved_kubelet(offer.status, facts.kubelet.root)))
        joined = facts.kubelet and facts.kubelet.joined
        if patience is None or offer.problems or not (offer.expected and joined):
            break
        offer.problems = at("kubelet", devices.problems(offer.expected.healthy))
        if not offer.problems or time.monotonic() >= deadline:
            checked.append("kubelet")
            break
        time.sleep(0.5)
    checked += ["plugin", *["cdi"] * delivery.uses_cdi(offer.strategies)]
    return offer


def _kubelet_problems(facts: Facts) -> Findings:
    kubelet, runtime = facts.kubelet, facts.runtime
    if not (kubelet and kubelet.joined):
        return {}
    if not kubelet.running:
        name = kubelet.unit.removesuffix(".service")
        return {f"The kubelet is not running. Start it with `systemctl start {name}`.": "kubelet"}
    if runtime and not runtime.running and not facts.doubt:
        return {f"The container runtime is not running. See `systemctl status {runtime.unit}`.": "runtime"}
    if runtime and Path(runtime.socket).resolve() != Path(kubelet.runtime_socket).resolve():
        problem = (
            f"gpunode_runtime chose the {runtime.name} at {runtime.socket}, but the kubelet uses "
            f"{kubelet.runtime_socket}. Point the kubelet at it, or use auto."
        )
        return {problem: "runtime"}
    return {}


def _live_runtime(facts: Facts, offer: Offering, checked: list[str]) -> Findings:
    """A controller also reads the config that the next start will have."""
    runtime = facts.runtime
    if not (runtime and runtime.running):
        return {}
    if runtime.name == "crio":
        live = answer.live if (answer := crio.ask(runtime.socket)) else None
    else:
        live = containerd.ask(runtime.socket)
    checked.append("runtime")
    needed = Features(cdi=delivery.uses_cdi(offer.strategies))
    faults = [*needed.lacking(live), *live.faults] if live else ["no CRI"]
    return at("runtime", (f"{runtime.name} runs with {fault}. Run site.yml." for fault in faults))


def _health(gpu: Gpu, status: Status) -> str:
    uuids = {gpu.uuid, *(mig.uuid for mig in gpu.mig_devices)}
    if uuids & status.faults.keys():
        return "unhealthy"
    if uuids & status.quarantined:
        return "quarantined"
    return "healthy" if status.running else "unknown"
