"""What the device plugin says about itself."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..base import stored
from ..base.errors import METRICS_PROBLEM, GpunodeError
from ..base.paths import PROGRAM_LINK
from ..base.process import run
from .device_list import Claim

_FORMAT_VERSION = 1


@dataclass(frozen=True)
class Status:
    running: bool = False
    config_sha256: str | None = None
    """That of the file in use."""
    config_error: str | None = None
    held: frozenset[Claim] = frozenset()
    faults: Mapping[str, str] = field(default_factory=dict)
    """Reasons by the UUID of a GPU or MIG device. Quarantined ones are not among them."""
    quarantined: frozenset[str] = frozenset()
    sees_gpus: bool = False
    problems: tuple[str, ...] = ()
    silent_socket: str | None = None
    """The pod-resources socket that the plugin uses, if no kubelet answers there."""
    reserved: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The healthy IDs of each resource that pods hold by annotation."""
    shared: frozenset[str] = frozenset()
    """The UUIDs of what a pod holds by annotation beside another pod, as an earlier release allowed."""

    @property
    def metrics_problem(self) -> str | None:
        return next((it for it in self.problems if it.startswith(METRICS_PROBLEM)), None)

    def runs_with(self, config: str) -> bool:
        return self.running and self.config_sha256 == hashlib.sha256(config.encode()).hexdigest()


def read() -> Status:
    return parse(run([str(PROGRAM_LINK), "status", "--json"]).stdout)


def parse(text: str) -> Status:
    try:
        found = stored.decode(text, _FORMAT_VERSION, lambda it: ValueError(f"format version {it!r}"))
        units = [unit for gpu in found["gpus"] for unit in (gpu, *gpu["mig_devices"])]
        unreadable = {gpu["index"] for gpu in found.get("unreadable", ())}
        return Status(
            running=found["running"],
            config_sha256=found["config"].get("sha256"),
            config_error=found["config"]["error"],
            held=frozenset((resource, id) for resource, id in found["held"]),
            faults={unit["uuid"]: unit["reason"] for unit in units if unit["health"] == "unhealthy"},
            quarantined=frozenset(unit["uuid"] for unit in units if unit["health"] == "quarantined"),
            sees_gpus=bool({gpu["index"] for gpu in found["gpus"]} - unreadable),
            reserved=found.get("reserved", {}),
            shared=_shared(found.get("reservations", ())),
            problems=tuple(found.get("problems", ())),
            silent_socket=None if found.get("pods_known") else found.get("pod_resources_socket"),
        )
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise GpunodeError(
            f"This release cannot read what `gpunode status --json` prints ({error}). "
            "Run site.yml, which delivers the matching program."
        ) from error


def _shared(reservations: Sequence[Mapping[str, Any]]) -> frozenset[str]:
    uuids = [each["uuid"] for each in reservations]
    return frozenset(it["uuid"] for it in reservations if it["contested"] or uuids.count(it["uuid"]) > 1)
