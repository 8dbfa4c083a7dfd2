"""Decides when a device fails and when it returns. It reads no clock, no file and no GPU."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, fields, replace

from ..module_utils.gpu.faults import (
    ACTION_REMEDIES,
    DOUBLE_BIT_ECC,
    RECOVERY_ACTION,
    REMAPPING_FAILED,
    Fault,
    FaultKind,
    describe,
)
from ..module_utils.gpu.inventory import Gpu
from ..module_utils.gpu.nvml.health import Vitals, Xid
from . import checks
from .checks import Checks


@dataclass(frozen=True)
class ResetIndicators:
    """Values whose change shows a reset. None is a value that has not been seen."""

    boot: str | None = None
    driver_version: str | None = None
    driver_instance: int | None = None
    energy: int | None = None
    uncorrectable: int | None = None
    recovery_action: int | None = None
    lost: bool | None = None

    def reset_shown_by(self, new: ResetIndicators) -> bool:
        identities = (
            (self.boot, new.boot),
            (self.driver_version, new.driver_version),
            (self.driver_instance, new.driver_instance),
        )
        counters = ((self.energy, new.energy), (self.uncorrectable, new.uncorrectable))
        return (
            any(None not in pair and pair[0] != pair[1] for pair in identities)
            or any(old is not None and now is not None and now < old for old, now in counters)
            or (self.recovery_action in ACTION_REMEDIES and new.recovery_action == 0)
            or (self.lost is True and new.lost is False)
        )

    def updated(self, new: ResetIndicators) -> ResetIndicators:
        seen = {each.name: getattr(new, each.name) for each in fields(new)}
        return replace(self, **{name: value for name, value in seen.items() if value is not None})


def _coarse(energy: int | None) -> int | None:
    """Rounded down to four bits, so that a counter which only grows seldom changes the stored file."""
    if energy is None:
        return None
    spare = max(energy.bit_length() - 4, 0)
    return energy >> spare << spare


@dataclass
class FaultRecord:
    """A fault as health.json has it."""

    device: str  # The UUID of the GPU, or of one of its MIG devices.
    source: str  # "xid", "poll" or "silence".
    xid: int | None  # For a polled fault, the XID on the same subject.
    reason: str
    since: float
    cleared_at: float | None = None  # From then on it waits only for the probe and the back-off.

    @property
    def id(self) -> str:
        """A later fault has another, so an old `gpunode release` cannot clear it."""
        return f"{self.device}/{self.source}/{self.xid}/{self.since}"


@dataclass
class GpuRecord:
    """What is remembered about a GPU from one run of the plugin to the next."""

    faults: list[FaultRecord] = field(default_factory=list)
    marks: ResetIndicators = ResetIndicators()
    contained: int = 0  # How many of its uncorrectable errors stayed within an application or a MIG device.
    strikes: int = 0  # How often it has failed without a long healthy time in between.
    recovered_at: float = 0.0


_FIRST_BACK_OFF_SECONDS = 5
_LONGEST_BACK_OFF_SECONDS = 3600
_LONGEST_SILENCE_BACK_OFF_SECONDS = 60
FORGET_SECONDS = 24 * 3600
# How long after a contained error's XID the ECC counter may still rise because of it.
_CONTAINED_SECONDS = 5

_KINDS = {"xid": FaultKind.XID, "silence": FaultKind.SILENCE}
_ACTIONS = {
    1: "a reset of the GPU",
    2: "a reboot of the node",
    3: "peer-to-peer traffic to be drained",
    4: "the GPU to be drained and reset",
}


def _back_off(strikes: int) -> int:
    if strikes < 2:
        return 0
    return min(_FIRST_BACK_OFF_SECONDS << min(strikes - 2, 32), _LONGEST_BACK_OFF_SECONDS)


def _wait(record: GpuRecord, fault: FaultRecord) -> int:
    """A driver that stalls now and then silences every GPU, and must not cost the node an hour."""
    wait = _back_off(record.strikes)
    return min(wait, _LONGEST_SILENCE_BACK_OFF_SECONDS) if fault.source == "silence" else wait


class FaultTracker:
    """Keeps each GPU's record. Times are seconds of the wall clock, because they have to outlast a reboot."""

    def __init__(self, chosen: Checks, records: dict[str, GpuRecord]) -> None:
        self._checks = chosen
        self.records = records  # By the UUID of the GPU.
        self._contained_at: dict[str, float] = {}
        self._released: Collection[str] = ()

    def note_host(self, marks: ResetIndicators, now: float) -> None:
        """The boot and the driver that the node runs now."""
        for record in self.records.values():
            _compare(record, marks, now)

    def note_driver_unloaded(self, now: float) -> None:
        for record in self.records.values():
            _note_reset(record, now)

    def note_released(self, ids: Collection[str], now: float) -> None:
        self._released = ids
        for record in self.records.values():
            _clear((fault for fault in record.faults if fault.id in ids), now)

    def note_silence(self, uuid: str, reason: str, *, lost: bool, now: float) -> None:
        """A GPU that only hung has not been reset when it answers again, but a lost one has."""
        record = self.records.setdefault(uuid, GpuRecord())
        if lost:
            record.marks = replace(record.marks, lost=True)
        self._raise(record, FaultRecord(uuid, "silence", None, reason, now))

    def note_reading(
        self, gpu: Gpu, vitals: Vitals, host: ResetIndicators, xids: Iterable[Xid], now: float
    ) -> None:
        """A reading is also the probe. A reset that it shows does not clear the XIDs that come with it."""
        record = self.records.setdefault(gpu.uuid, GpuRecord())
        marks = replace(
            host,
            energy=_coarse(vitals.energy),
            uncorrectable=vitals.uncorrectable,
            recovery_action=vitals.recovery_action,
            lost=False,
        )
        _compare(record, marks, now)
        _clear((fault for fault in record.faults if _has_ended(fault, gpu, vitals)), now)
        for xid in xids:
            self.note_xid(gpu, xid, now)
        if 0 <= now - self._contained_at.get(gpu.uuid, -1e9) <= _CONTAINED_SECONDS:
            record.contained = max(record.contained, vitals.uncorrectable or 0)
        for subject, reason in _findings(vitals, record.contained).items():
            self._raise(record, FaultRecord(gpu.uuid, "poll", subject, reason, now))
        if self.fabric_fault(gpu, vitals) is None:
            self._recover(record, now)

    def note_xid(self, gpu: Gpu, xid: Xid, now: float) -> None:
        record = self.records.setdefault(gpu.uuid, GpuRecord())
        devices = _affected(gpu, xid)
        in_instance = xid.number in checks.MEMORY_ERRORS and devices and gpu.uuid not in devices
        if xid.number == checks.CONTAINED_ECC or in_instance:
            self._contained_at[gpu.uuid] = now
        polled = xid.number == RECOVERY_ACTION and record.marks.recovery_action is not None
        if polled and not self._checks.forced(xid.number):
            return  # It only says that the action changed, perhaps back to none.
        for device in devices:
            reason = describe(Fault(FaultKind.XID, device, xid=xid.number))
            self._raise(record, FaultRecord(device, "xid", xid.number, reason, now))

    def fabric_fault(self, gpu: Gpu, vitals: Vitals) -> Fault | None:
        """Why the GPU waits for the NVLink fabric. It is not stored, since every boot passes through it."""
        # A GPU in MIG mode has no NVLink.
        if not self._checks.in_general or gpu.mig_mode == "enabled" or vitals.fabric in (None, "joined"):
            return None
        verb = "has failed to join" if vitals.fabric == "failed" else "has not yet joined"
        detail = f"The GPU {verb} the NVLink fabric. See `systemctl status nvidia-fabricmanager`."
        return Fault(FaultKind.FABRIC, gpu.uuid, detail)

    def faults(self, uuid: str) -> dict[str, Fault]:
        """Why this GPU or its MIG devices are out of service, by their UUIDs."""
        record = self.records.get(uuid)
        if record is None or not record.faults:
            return {}
        return faults_in(replace(record, faults=self._counting(record)))

    def forget_old(self, now: float) -> None:
        for record in self.records.values():
            if record.faults:
                # A card that was replaced never passes a probe.
                record.faults = [f for f in record.faults if now - (f.cleared_at or now) < FORGET_SECONDS]
            elif now - record.recovered_at > FORGET_SECONDS:
                record.strikes = 0

    def _counting(self, record: GpuRecord) -> list[FaultRecord]:
        """Those of a check that is off stay stored, and count again once it is back on."""
        return [fault for fault in record.faults if self._checks.counts(fault.xid)]

    def _raise(self, record: GpuRecord, new: FaultRecord) -> None:
        if not self._checks.counts(new.xid):
            return
        standing = [fault for fault in self._counting(record) if fault.cleared_at is None]
        key = (new.device, new.source, new.xid)
        for fault in standing:
            if (fault.device, fault.source, fault.xid) == key:
                fault.reason = new.reason
                return
        # One failure often brings several XIDs, and a probe that fails after a release finds the old one.
        released = any(fault.id in self._released and fault.source == "poll" for fault in record.faults)
        if not standing and not released:
            record.strikes += 1
        record.faults = [f for f in record.faults if (f.device, f.source, f.xid) != key] + [new]

    def _recover(self, record: GpuRecord, now: float) -> None:
        for fault in list(record.faults):
            if fault.cleared_at is None:
                continue
            fault.cleared_at = min(fault.cleared_at, now)  # The clock may have been set back.
            if fault.id in self._released or now - fault.cleared_at >= _wait(record, fault):
                record.faults.remove(fault)
                record.recovered_at = now


def faults_in(record: GpuRecord) -> dict[str, Fault]:
    """For each faulted device, the earliest cause that stands. An XID says more than its after-effects."""
    found: dict[str, Fault] = {}
    for it in sorted(record.faults, key=lambda each: (each.cleared_at is not None, each.source != "xid")):
        kind = _KINDS.get(it.source, FaultKind.POLL)
        wait = None if it.cleared_at is None else _wait(record, it)
        found.setdefault(
            it.device, Fault(kind, it.device, it.reason, it.xid, record.marks.recovery_action, wait)
        )
    return found


def _compare(record: GpuRecord, marks: ResetIndicators, now: float) -> None:
    if marks == record.marks:
        return
    if record.marks.reset_shown_by(marks):
        _note_reset(record, now)
    record.marks = record.marks.updated(marks)


def _note_reset(record: GpuRecord, now: float) -> None:
    _clear(record.faults, now)
    # The old counters must go, or this same reset would clear the next fault too.
    record.marks, record.contained = ResetIndicators(), 0


def _clear(faults: Iterable[FaultRecord], now: float) -> None:
    for fault in faults:
        if fault.cleared_at is None:
            fault.cleared_at = now


def _has_ended(fault: FaultRecord, gpu: Gpu, vitals: Vitals) -> bool:
    if fault.device != gpu.uuid:
        return all(device.uuid != fault.device for device in gpu.mig_devices)
    if fault.source == "poll" and fault.xid == RECOVERY_ACTION:
        return vitals.recovery_action == 0
    return fault.source == "silence"


def _affected(gpu: Gpu, xid: Xid) -> list[str]:
    if xid.number in checks.WHOLE_GPU or xid.gpu_instance is None or gpu.mig_mode != "enabled":
        return [gpu.uuid]
    return [
        device.uuid
        for device in gpu.mig_devices
        if device.gpu_instance == xid.gpu_instance and xid.compute_instance in (None, device.compute_instance)
    ]


def _findings(vitals: Vitals, contained: int) -> dict[int, str]:
    """What a reading has against a GPU, by the XID on the same subject."""
    found = {}
    if vitals.remapping_failed:
        found[REMAPPING_FAILED] = "Row remapping has failed. The GPU may have to be replaced."
    if action := vitals.recovery_action:
        found[RECOVERY_ACTION] = (
            f"The driver's recovery action asks for {_ACTIONS[action]}."
            if action in _ACTIONS
            else f"The driver asks for recovery action {action}. See `nvidia-smi -q`."
        )
    if (vitals.uncorrectable or 0) > contained:
        found[DOUBLE_BIT_ECC] = (
            f"Uncorrectable ECC errors since the last reset: {vitals.uncorrectable}. Reset the GPU."
        )
    return found
