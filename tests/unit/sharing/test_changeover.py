"""No hardware is on offer in two shapes, whatever pods hold."""

from hypothesis import given, settings
from hypothesis import strategies as st

from gpunode.module_utils.gpu.inventory import Device, Gpu, Inventory, MigDevice
from gpunode.module_utils.kubelet.device_list import by_id, holds_of
from gpunode.module_utils.sharing.changeover import change_over
from gpunode.module_utils.sharing.offers import Exclusive, Offer, TimeSliced

MIGS = tuple(MigDevice(slot, f"MIG-{slot}", "3g.20gb", slot + 1, 0, 19968, 42, 3, 3) for slot in range(2))
PLAIN = Gpu(0, "GPU-0", "A100", 0, "0000:01:00.0", None, None, (8, 0), "disabled")
CUT = Gpu(1, "GPU-1", "A100", 1, "0000:02:00.0", None, None, (8, 0), "enabled", MIGS)
INVENTORY = Inventory("595.91.07", "13.2", (PLAIN, CUT))


@st.composite
def layouts(draw):
    units = [(PLAIN, None), *([(CUT, each) for each in MIGS] if draw(st.booleans()) else [(CUT, None)])]
    resources = {}
    for gpu, mig in units:
        name, count = draw(st.sampled_from(["a", "b", None])), draw(st.integers(1, 3))
        if name:
            offer = Offer(Device(gpu, mig), TimeSliced(count) if count > 1 else Exclusive())
            resources[name] = (*resources.get(name, ()), offer)
    return resources


def flat(offers):
    return {(name, id): offer for name, each in offers.items() for id, offer in by_id(each).items()}


def silicon(offer):
    gpu, mig = offer.device
    return {mig.uuid} if mig else {gpu.uuid, *(each.uuid for each in gpu.mig_devices)}


@settings(derandomize=True, max_examples=200, deadline=None)
@given(layouts(), layouts(), st.data())
def test_held_hardware_is_offered_only_as_it_is_held(before, wanted, data):
    held = {claim: offer for claim, offer in flat(before).items() if data.draw(st.booleans())}

    result = change_over(wanted, INVENTORY, holds_of(held))

    offered = flat(result.offers)
    assert len(offered) == sum(offer.count for each in result.offers.values() for offer in each)
    for (name, _), offer in offered.items():
        for (held_name, _), other in held.items():
            if silicon(offer) & silicon(other):
                assert (name, offer.device, offer.shared) == (held_name, other.device, other.shared)
    busy = {part for offer in held.values() for part in silicon(offer)}
    assert all(offered[claim] == it for claim, it in flat(wanted).items() if not silicon(it) & busy)
    for name, id in offered.keys() - flat(wanted).keys():
        assert (name, id) in held
        if offered[name, id].shared and name in wanted and not offered[name, id].closed:
            assert any(other.shared for other in wanted[name])
    assert bool(result.waiting) == (offered.keys() != flat(wanted).keys())


def test_a_claim_on_hardware_that_is_gone_holds_nothing():
    wanted = {"a": (Offer(Device(PLAIN)),)}

    assert change_over(wanted, INVENTORY, holds_of([("b", "MIG-9::1")])).offers == wanted
