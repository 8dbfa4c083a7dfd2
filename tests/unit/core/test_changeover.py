"""No hardware is on offer in two shapes, whatever pods hold."""

from hypothesis import given, settings
from hypothesis import strategies as st

from gpunode.module_utils.gpu.inventory import Gpu, Inventory, MigDevice
from gpunode.module_utils.sharing.changeover import offer
from gpunode.module_utils.sharing.devices import Device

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
        uuid = (mig or gpu).uuid
        ids = [f"{uuid}::{number}" for number in range(count)] if count > 1 else [uuid]
        if name:
            resources[name] = (*resources.get(name, ()), *(Device(id, gpu, mig) for id in ids))
    return resources


def flat(resources):
    return [(name, device) for name, devices in resources.items() for device in devices]


def silicon(device):
    return {device.mig.uuid} if device.mig else {device.uuid, *(mig.uuid for mig in device.gpu.mig_devices)}


@settings(derandomize=True, max_examples=200, deadline=None)
@given(layouts(), layouts(), st.data())
def test_held_hardware_is_offered_only_as_it_is_held(before, wanted, data):
    held = [pair for pair in flat(before) if data.draw(st.booleans())]

    result = offer(wanted, INVENTORY, [(name, device.id) for name, device in held])

    offered = flat(result.resources)
    for name, device in offered:
        for held_name, other in held:
            if silicon(device) & silicon(other):
                assert (name, device.uuid, device.is_replica) == (held_name, other.uuid, other.is_replica)
    busy = {part for _, device in held for part in silicon(device)}
    assert all(pair in offered for pair in flat(wanted) if not silicon(pair[1]) & busy)
    for name, device in set(offered) - set(flat(wanted)):
        assert (name, device._replace(closed=False)) in held
        if device.is_replica and name in wanted and not device.closed:
            assert any(other.is_replica for other in wanted[name])
    assert bool(result.waiting) == (set(offered) != set(flat(wanted)))


def test_a_claim_on_hardware_that_is_gone_holds_nothing():
    wanted = {"a": (Device("GPU-0", PLAIN),)}

    assert offer(wanted, INVENTORY, [("b", "MIG-9::1")]).resources == wanted
