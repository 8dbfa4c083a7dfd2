"""When a device fails and when it returns, on a clock that the test moves."""

from dataclasses import replace

import pytest

from gpunode.health.checks import Checks
from gpunode.health.fault_tracker import FORGET_SECONDS, FaultTracker, ResetIndicators
from gpunode.module_utils.gpu.inventory import Gpu, MigDevice
from gpunode.module_utils.gpu.nvml.health import Vitals, Xid

WHOLE = Gpu(0, "GPU-0", "A100", 0, "0000:07:00.0", 0, None, None, "disabled")
CUT = replace(
    WHOLE,
    mig_mode="enabled",
    mig_devices=tuple(
        MigDevice(slot, f"MIG-{gi}{ci}", "1g.5gb", gi, ci, 4864, 14, 1, 1)
        for slot, (gi, ci) in enumerate([(0, 0), (1, 0), (1, 1)])
    ),
)


class Card:
    def __init__(self, gpu=WHOLE, records=None, **environ):
        self.tracker = FaultTracker(Checks(environ), {} if records is None else records)
        self.gpu, self.now = gpu, 1000.0
        self.vitals = Vitals(10**12, 0, False, None, 0)
        self.host = ResetIndicators("boot", "595", 7)
        self.read()

    def read(self, *xids, after=1, **vitals):
        """Take a reading, and return the unhealthy UUIDs."""
        self.now += after
        self.vitals = replace(self.vitals, **vitals)
        self.tracker.forget_old(self.now)
        self.tracker.note_reading(self.gpu, self.vitals, self.host, xids, self.now)
        return set(self.tracker.faults("GPU-0"))

    def reset(self, **vitals):
        return self.read(energy=self.vitals.energy // 2, **vitals)

    def release(self):
        self.tracker.note_released({fault.id for fault in self.tracker.records["GPU-0"].faults}, self.now)

    def seconds_to_return(self):
        assert self.read(Xid(119))
        waited, unhealthy = 0, self.reset()
        while unhealthy:
            waited, unhealthy = waited + 5, self.read(after=5)
        return waited


@pytest.mark.parametrize(
    ("gpu", "xid", "unhealthy"),
    [
        (WHOLE, Xid(31), set()),
        (WHOLE, Xid(119, 1, 0), {"GPU-0"}),
        (CUT, Xid(119), {"GPU-0"}),
        (CUT, Xid(119, 0, 0), {"MIG-00"}),
        (CUT, Xid(119, 1, 1), {"MIG-11"}),
        (CUT, Xid(119, 1), {"MIG-10", "MIG-11"}),
        (CUT, Xid(119, 5, 0), set()),
        (CUT, Xid(79, 1, 1), {"GPU-0"}),
    ],
)
def test_an_xid_marks_what_it_affects(gpu, xid, unhealthy):
    assert Card(gpu).read(xid) == unhealthy


def test_time_alone_or_the_end_of_a_hang_brings_nothing_back():
    card = Card()
    card.read(Xid(119))
    card.tracker.note_silence("GPU-0", "hung", lost=False, now=card.now)

    assert card.read(after=10 * FORGET_SECONDS, energy=10**13) == {"GPU-0"}
    assert card.read(energy=None, uncorrectable=None, recovery_action=None) == {"GPU-0"}


@pytest.mark.parametrize(
    "sign",
    [
        lambda card: setattr(card, "host", ResetIndicators("another", "595", 7)),
        lambda card: setattr(card, "host", ResetIndicators("boot", "610", 7)),
        lambda card: setattr(card, "host", ResetIndicators("boot", "595", 8)),
        lambda card: card.tracker.note_driver_unloaded(card.now),
        lambda card: card.tracker.note_silence("GPU-0", "lost", lost=True, now=card.now),
        lambda card: card.read(energy=5),
        lambda card: (card.read(uncorrectable=2), card.read(uncorrectable=0)),
        lambda card: (card.read(recovery_action=1), card.read(recovery_action=0)),
        Card.release,
    ],
)
def test_each_sign_of_a_reset_clears_one_fault_and_not_the_next(sign):
    card = Card()
    assert card.read(Xid(119))

    sign(card)
    assert card.read() == set()

    card.read(Xid(119))
    assert card.read(after=3600) == {"GPU-0"}


def test_a_reset_just_before_an_xid_does_not_clear_it():
    card = Card()
    card.read(Xid(119), energy=5)

    assert card.read(energy=10) == {"GPU-0"}


@pytest.mark.parametrize("clear", [Card.reset, Card.release])
@pytest.mark.parametrize(
    "finding",
    [{"remapping_failed": True}, {"uncorrectable": 1}, {"recovery_action": 2}, {"fabric": "joining"}],
)
def test_a_gpu_that_fails_its_probe_stays_out(clear, finding):
    card = Card()
    card.read(Xid(119), **finding)
    clear(card)

    assert card.read(after=3600) == {"GPU-0"}


def test_xid_154_follows_the_recovery_action_and_counts_where_there_is_none():
    card = Card(CUT)
    assert card.read(Xid(154, 1, 0)) == set()
    assert card.read(Xid(154, 1, 0), recovery_action=4) == {"GPU-0"}
    assert card.read(Xid(154), recovery_action=0) == set()

    card.tracker.records.clear()
    assert card.read(Xid(154), recovery_action=None) == {"GPU-0"}


def test_the_end_of_a_peer_to_peer_drain_is_no_reset():
    card = Card()
    assert card.read(recovery_action=3) == {"GPU-0"}
    assert card.read(recovery_action=0) == set()

    card.read(Xid(119), recovery_action=3)
    assert card.read(recovery_action=0, after=3600) == card.read(after=3600) == {"GPU-0"}


def test_contained_ecc_errors_are_forgiven_until_a_reset_and_others_are_not():
    card = Card()
    card.read(Xid(94))
    assert card.read(uncorrectable=2) == set()
    assert card.read(after=60) == set()
    assert card.read(uncorrectable=3) == {"GPU-0"}
    assert card.reset(uncorrectable=0) == set()
    assert card.read(uncorrectable=1) == {"GPU-0"}


def test_an_ecc_error_in_a_mig_device_spares_the_others_and_ends_with_the_device():
    card = Card(CUT)
    assert card.read(Xid(48, 0, 0), uncorrectable=1) == card.read(after=60) == {"MIG-00"}

    card.gpu = replace(CUT, mig_devices=CUT.mig_devices[1:])
    assert card.read() == set()


def test_an_ecc_error_that_no_mig_device_owns_marks_the_gpu():
    assert Card(CUT).read(Xid(48, 5, 0), uncorrectable=1) == {"GPU-0"}


def test_back_off_doubles_up_to_an_hour_and_is_forgotten_after_a_healthy_day():
    card = Card()
    waits = [card.seconds_to_return() for _ in range(13)]
    assert waits == [0, 5, 10, 20, 40, 80, 160, 320, 640, 1280, 2560, 3600, 3600]

    card.read(after=FORGET_SECONDS + 1)
    assert card.seconds_to_return() == 0


def test_several_xids_of_one_failure_are_one_strike():
    card = Card()
    card.read(Xid(48), Xid(95), Xid(48), uncorrectable=1)

    assert card.reset(uncorrectable=0) == set()


def test_release_skips_the_back_off_and_a_clock_set_back_does_not_stretch_it():
    card = Card()
    card.seconds_to_return()
    card.read(Xid(119))
    assert card.reset() == card.read(after=-(10**6)) == {"GPU-0"}
    assert card.read(after=5) == set()

    card.read(Xid(119))
    card.release()
    assert card.read() == set()


def test_a_check_that_is_off_hides_its_stored_fault_but_keeps_it():
    card = Card()
    card.read(Xid(119), uncorrectable=1)
    records = card.tracker.records
    card.tracker = FaultTracker(Checks({"DP_DISABLE_HEALTHCHECKS": "all"}), records)
    assert card.read(Xid(79), remapping_failed=True) == set()
    assert card.tracker.fabric_fault(WHOLE, Vitals(fabric="failed")) is None

    assert FaultTracker(Checks({}), records).faults("GPU-0")["GPU-0"].xid == 119


def test_a_release_that_fails_its_probe_is_no_new_failure():
    card = Card()
    card.read(uncorrectable=1)
    for _ in range(4):
        card.release()
        assert card.read() == {"GPU-0"}

    assert card.reset(uncorrectable=0) == set()


def test_stalls_cost_a_minute_at_most():
    card = Card()
    for _ in range(10):
        card.tracker.note_silence("GPU-0", "No answer.", lost=False, now=card.now)
        held_back = card.read()
        assert card.read(after=60) == set()
    assert held_back == {"GPU-0"}


def test_the_fabric_does_not_matter_in_mig_mode():
    tracker = Card().tracker

    assert tracker.fabric_fault(WHOLE, Vitals(fabric="joining"))
    assert tracker.fabric_fault(CUT, Vitals(fabric="joining")) is None
