"""Preferred allocation, against a search that tries everything."""

import random
from collections import Counter
from functools import cache
from itertools import combinations
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpunode.module_utils.gpu.inventory import Device, Gpu, Link, MigDevice
from gpunode.module_utils.kubelet.device_list import by_id, uuid_of
from gpunode.module_utils.sharing.offers import Exclusive, Offer, TimeSliced
from gpunode.module_utils.sharing.preference import Chooser, exact

PCIE_SCORES = {None: 0, 50: 10, 40: 20, 30: 30, 20: 40, 10: 50, 0: 60}
POLICIES = ["distributed", "packed"]
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=250)
randoms = st.integers(0, 2**32).map(random.Random)


def names(count):
    return [f"GPU-{index}" for index in range(count)]


def gpu(index):
    return Gpu(index, f"GPU-{index}", "Test", index, f"0000:{index:02x}:00.0", None, None, None, None)


def devices(*replicas):
    """The devices of GPUs with this many replicas each. One replica is a whole GPU."""
    return {
        name: Offer(Device(gpu(index)), TimeSliced(count) if count > 1 else Exclusive())
        for index, count in enumerate(replicas)
        for name in ([f"GPU-{index}::{n}" for n in range(count)] if count > 1 else [f"GPU-{index}"])
    }


def whole(count, links=()):
    return Chooser(devices(*[1] * count), links, "distributed")


def bridges(counts):
    return [Link((f"GPU-{one}", f"GPU-{other}"), None, count) for (one, other), count in counts.items()]


def random_links(rng, count):
    """Some topologies have few kinds of link, and so many ties. A pair may be missing, or reversed."""
    levels = rng.sample(list(PCIE_SCORES), rng.randint(1, 7))
    nvlinks = rng.choice([[0], [0, 0, 0, 1], [0, 1, 2], range(19)])
    return [
        Link(tuple(rng.sample(pair, 2)), rng.choice(levels), rng.choice(nvlinks))
        for pair in combinations(names(count), 2)
        if rng.random() < 0.95
    ]


def scorer(links):
    pairs = {frozenset(link.uuids): PCIE_SCORES[link.pcie_level] + 100 * link.nvlinks for link in links}
    return cache(lambda group: sum(pairs.get(frozenset(pair), 0) for pair in combinations(group, 2)))


def divisions(gpus, size):
    """Every way to divide into full groups and at most one short group."""
    if not gpus:
        yield []
        return
    if len(gpus) % size:
        groups = combinations(gpus, len(gpus) % size)
    else:
        groups = ((gpus[0], *others) for others in combinations(gpus[1:], size - 1))
    for group in groups:
        for rest in divisions([name for name in gpus if name not in group], size):
            yield [group, *rest]


def optimum(links, available, required, size):
    """The group with the highest total, then the highest score, then the earliest in the request."""
    score = scorer(links)
    ranked = (
        (-sum(map(score, division)), -score(group), [available.index(name) for name in group], group)
        for division in divisions(available, size)
        for group in division
        if len(group) == size and set(required) <= set(group)
    )
    return sorted(min(ranked)[-1])


def request(rng, ids):
    available = rng.sample(ids, rng.randint(max(len(ids) - 3, 1), len(ids)))
    size = rng.randint(1, min(len(available), rng.choice([4, len(available)])))
    return available, rng.sample(available, rng.choice([0, rng.randint(0, size)])), size


@seeded
@given(randoms)
def test_whole_gpus_equal_the_brute_force_optimum(rng):
    count = rng.randint(2, 10)
    links = random_links(rng, count)
    available, required, size = request(rng, names(count))

    chosen = whole(count, links).choose(available, required, size)

    assert len(chosen) == len(set(chosen)) == size
    assert set(required) <= set(chosen) <= set(available)
    assert sorted(chosen) == optimum(links, available, required, size)


@seeded
@given(randoms)
def test_the_bound_never_discards_the_winner(rng):
    count = rng.randint(5, 10)
    links, size = random_links(rng, count), rng.randint(2, (count - 1) // 2)
    # On a node this small, the winner would be among the favourites, and all would fit one batch.
    with mock.patch.multiple(exact, _FAVOURITES=1, _BATCH=7):
        chosen = whole(count, links).choose(names(count), [], size)
    assert chosen == optimum(links, names(count), [], size)


@pytest.mark.parametrize(("count", "size"), [(12, 3), (13, 5), (16, 8), (16, 11)])
def test_larger_nodes_equal_the_optimum_too(count, size):
    links = random_links(random.Random(size), count)
    assert sorted(whole(count, links).choose(names(count), [], size)) == optimum(
        links, names(count), [], size
    )


@pytest.mark.parametrize("size", range(2, 16))
def test_the_highest_scores_on_sixteen_gpus_do_not_overflow(size):
    best = names(16)[-size:]
    links = [Link(pair, 0 if set(pair) <= set(best) else 10, 18) for pair in combinations(names(16), 2)]
    assert whole(16, links).choose(names(16), [], size) == best


def test_the_best_pair_is_passed_over_if_it_spoils_the_next():
    links = bridges({(1, 2): 4, (0, 1): 2, (2, 3): 3})
    assert whole(4, links).choose(names(4), [], 2) == ["GPU-2", "GPU-3"]


def test_the_short_group_is_never_the_answer():
    assert whole(5, bridges({(0, 1): 12, (2, 3): 1, (3, 4): 1})).choose(names(5), [], 3) == names(5)[2:]


def test_nvlinks_count_up_to_eighteen():
    assert whole(4, bridges({(0, 1): 18, (2, 3): 36})).choose(names(4), [], 2) == ["GPU-0", "GPU-1"]


@pytest.mark.parametrize(("count", "size"), [(17, 2), (18, 4), (24, 3), (32, 8), (72, 4)])
def test_beyond_sixteen_gpus_an_island_is_still_found(count, size):
    order = random.Random(count).sample(range(count), count)
    islands = [order[start : start + size] for start in range(0, count, size)]
    # The first island is the best, and a strong link from it tempts a greedy search.
    counts = {
        pair: 5 if island is islands[0] else 4 for island in islands for pair in combinations(island, 2)
    }
    chooser = whole(count, bridges({**counts, (islands[0][0], islands[1][0]): 6}))
    first, second = ({f"GPU-{index}" for index in island} for island in islands[:2])

    assert set(chooser.choose(names(count), [], size)) == first
    assert set(chooser.choose(names(count), [f"GPU-{islands[1][0]}"], size)) == second


@settings(seeded, max_examples=40)
@given(randoms)
def test_beyond_sixteen_gpus_the_answer_is_well_formed(rng):
    count = rng.randint(20, 26)
    available, required, size = request(rng, names(count))
    chosen = whole(count, random_links(rng, count)).choose(available, required, size)
    assert len(chosen) == len(set(chosen)) == size
    assert set(required) <= set(chosen) <= set(available)


def loads(replicas, available, chosen):
    """How many replicas of each GPU are in use after this choice, highest first."""
    left = Counter(map(uuid_of, set(available) - set(chosen)))
    return sorted((count - left[f"GPU-{index}"] for index, count in enumerate(replicas)), reverse=True)


def cards(ids):
    return len(set(map(uuid_of, ids)))


def shared_request(rng):
    replicas = [rng.randint(2, 4), *(rng.randint(1, 4) for _ in range(rng.randint(0, 3)))]
    ids = list(devices(*replicas))
    available = rng.sample(ids, rng.randint(1, min(len(ids), 11)))
    size = rng.randint(1, len(available))
    return replicas, available, rng.sample(available, rng.choice([0, rng.randint(0, size)])), size


@seeded
@given(randoms)
def test_distributed_leaves_the_most_even_load_that_so_many_cards_allow(rng):
    replicas, available, required, size = shared_request(rng)

    chosen = Chooser(devices(*replicas), (), "distributed").choose(available, required, size)

    assert len(chosen) == len(set(chosen)) == size
    assert set(required) <= set(chosen) <= set(available)
    possible = (
        ids
        for ids in combinations(available, size)
        if set(required) <= set(ids) and cards(ids) == cards(chosen)
    )
    assert loads(replicas, available, chosen) == min(loads(replicas, available, ids) for ids in possible)


@seeded
@given(randoms, st.sampled_from(POLICIES))
def test_a_request_gets_as_many_distinct_cards_as_the_offer_allows(rng, policy):
    replicas, available, required, size = shared_request(rng)

    chosen = Chooser(devices(*replicas), (), policy).choose(available, required, size)

    assert cards(chosen) == min(cards(available), cards(required) + size - len(required))


@pytest.mark.parametrize("policy", POLICIES)
def test_slices_of_mig_devices_come_from_distinct_cards_and_then_distinct_devices(policy):
    places = {"MIG-a": 0, "MIG-b": 0, "MIG-c": 1}
    shared = {
        f"{uuid}::{n}": Offer(
            Device(gpu(index), MigDevice(0, uuid, "1g.5gb", 0, 0, 4864, 14, 1, 1)), TimeSliced(4)
        )
        for uuid, index in places.items()
        for n in range(4)
    }
    available = [id for id in shared if id not in ("MIG-c::0", "MIG-c::1", "MIG-b::0")]

    chosen = Chooser(shared, (), policy).choose(available, ["MIG-a::0"], 3)

    assert list(map(uuid_of, chosen)) == ["MIG-a", "MIG-c", "MIG-b"]


@seeded
@given(randoms, st.sampled_from(POLICIES))
def test_each_replica_comes_from_the_gpu_that_the_policy_names(rng, policy):
    replicas, available, required, size = shared_request(rng)
    totals = dict(zip(names(len(replicas)), replicas, strict=True))

    chosen = Chooser(devices(*replicas), (), policy).choose(available, required, size)

    assert len(chosen) == len(set(chosen)) == size
    assert chosen[: len(required)] == required
    assert set(chosen) <= set(available)
    sign = -1 if policy == "packed" else 1
    # A request for everything leaves no choice, and so has no order.
    for step in range(len(required), size if size < len(available) else 0):
        left = Counter(map(uuid_of, set(available) - set(chosen[:step])))
        picked = Counter(map(uuid_of, chosen[len(required) : step]))
        has = set(map(uuid_of, chosen[:step]))
        ranks = {uuid: (uuid in has, sign * (totals[uuid] - left[uuid]), picked[uuid]) for uuid in left}
        assert ranks[uuid_of(chosen[step])] == min(ranks.values())


def test_a_tie_avoids_the_gpu_of_a_required_replica():
    available = ["GPU-0::0", "GPU-0::1", "GPU-1::1"]
    chosen = Chooser(devices(2, 2), (), "distributed").choose(available, ["GPU-0::0"], 2)
    assert chosen == ["GPU-0::0", "GPU-1::1"]


@pytest.mark.parametrize(
    ("policy", "expected"), [("distributed", ["MIG-0::0", "MIG-2::0"]), ("packed", ["MIG-1::1", "MIG-0::0"])]
)
def test_replicas_of_mig_devices_are_counted_by_mig_device(policy, expected):
    migs = [MigDevice(slot, f"MIG-{slot}", "1g.5gb", slot, 0, 4864, 14, 1, 1) for slot in range(3)]
    shared = by_id(Offer(Device(gpu(0), mig), TimeSliced(2)) for mig in migs)
    available = [id for id in shared if id != "MIG-1::0"]
    assert Chooser(shared, (), policy).choose(available, [], 2) == expected


def test_mig_devices_go_in_index_order_whatever_the_links():
    migs = {
        f"MIG-{n}": Offer(Device(gpu(n), MigDevice(0, f"MIG-{n}", "1g.5gb", 0, 0, 4864, 14, 1, 1)))
        for n in range(4)
    }
    chooser = Chooser(migs, bridges({(2, 3): 12}), "distributed")
    assert chooser.choose(list(migs)[::-1], [], 2) == ["MIG-0", "MIG-1"]


def test_a_mixed_resource_uses_the_links_when_only_whole_gpus_are_offered():
    mixed = devices(1, 1, 1, 2)
    chooser = Chooser(mixed, bridges({(1, 2): 2}), "distributed")
    assert chooser.choose(names(3), [], 2) == ["GPU-1", "GPU-2"]
    assert chooser.choose(list(mixed), [], 4) == ["GPU-0", "GPU-1", "GPU-2", "GPU-3::0"]


@pytest.mark.parametrize(
    ("available", "required", "size", "expected"),
    [
        pytest.param("0123", "", 0, "", id="zero"),
        pytest.param("0123", "1", -1, "", id="negative"),
        pytest.param("", "", 2, "", id="nothing available"),
        pytest.param("20", "", 2**31 - 1, "20", id="more than there are"),
        pytest.param("3012", "", 1, "3", id="one is the first offered"),
        pytest.param("0123", "2", 1, "2", id="one is the required"),
        pytest.param("001133", "", 2, "13", id="repeated"),
        pytest.param("0123", "33", 2, "31", id="required twice"),
        pytest.param("012", "3", 2, "31", id="required but not available"),
        pytest.param("0123", "210", 2, "21", id="too many required"),
        pytest.param("90123", "", 2, "13", id="unknown is avoided"),
        pytest.param("980", "", 2, "09", id="unknown fills up"),
        pytest.param("90123", "9", 3, "913", id="unknown is required"),
    ],
)
def test_an_odd_request_gets_the_most_useful_answer(available, required, size, expected):
    def ids(digits):
        return [f"GPU-{digit}" for digit in digits]

    assert whole(4, bridges({(1, 3): 2})).choose(ids(available), ids(required), size) == ids(expected)


some_ids = st.lists(st.sampled_from([*devices(1, 1, 1, 1, 3), "GPU-0::0", "GPU-4", "gone", ""]), max_size=12)


@seeded
@given(some_ids, some_ids, st.integers(-2, 12), st.sampled_from(POLICIES))
def test_no_request_is_refused(available, required, size, policy):
    chooser = Chooser(devices(1, 1, 1, 1, 3), random_links(random.Random(size), 7), policy)
    chosen = chooser.choose(available, required, size)
    offered = {*available, *required}
    assert len(chosen) == len(set(chosen)) == min(max(size, 0), len(offered))
    assert set(chosen) <= offered
    assert set(required) <= set(chosen) or set(chosen) <= set(required)
