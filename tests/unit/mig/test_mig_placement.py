"""The planner, against a search of every way to place the instances."""

from collections import Counter
from dataclasses import replace
from itertools import combinations, product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ansible_collections.gpunode.k8s.plugins.module_utils.gpu.mig_geometry import GpuProfile, count_devices
from ansible_collections.gpunode.k8s.plugins.module_utils.mig import layout
from ansible_collections.gpunode.k8s.plugins.module_utils.mig.layout import (
    ImpossibleLayoutError,
    MigSpec,
    place,
)

A100 = [
    GpuProfile("1g.5gb", 19, 1, 7, tuple(range(7)), 1),
    GpuProfile("2g.10gb", 14, 2, 3, (0, 2, 4), 2),
    GpuProfile("3g.20gb", 9, 3, 2, (0, 4), 4),
    GpuProfile("4g.20gb", 5, 4, 1, (0,), 4),
    GpuProfile("7g.40gb", 0, 7, 1, (0,), 8, ofa_engines=1),
    GpuProfile("1g.5gb+me", 20, 1, 1, tuple(range(7)), 1, ofa_engines=1),
    GpuProfile("1g.10gb", 15, 1, 4, (0, 2, 4, 6), 2),
]
A30 = [
    GpuProfile("1g.6gb", 14, 1, 4, (0, 1, 2, 3), 1),
    GpuProfile("2g.12gb", 5, 2, 2, (0, 2), 2),
    GpuProfile("4g.24gb", 0, 4, 1, (0,), 4, ofa_engines=1),
    GpuProfile("1g.6gb+me", 21, 1, 1, (0, 1, 2, 3), 1, ofa_engines=1),
    GpuProfile("2g.12gb+me", 6, 2, 1, (0, 2), 2, ofa_engines=1),
]


def is_sound(placed, profiles):
    """`placed` has a profile and a start for each GPU instance."""
    memory = [slot for it, start in placed for slot in range(start, start + it.size)]
    return (
        len(memory) == len(set(memory))
        and all(start in it.starts for it, start in placed)
        and all(count <= it.most for it, count in Counter(it for it, _ in placed).items())
        and sum(it.slices for it, _ in placed) <= max(it.slices for it in profiles)
        and sum(it.ofa_engines for it, _ in placed) <= 1
    )


def check(instances, devices, profiles):
    known = {it.name: it for it in profiles}
    assert count_devices(instances) == Counter(devices)
    assert is_sound([(known[it.profile], it.start) for it in instances], profiles)
    assert all(sum(part.slices for part in it.compute) <= known[it.profile].slices for it in instances)


@pytest.mark.parametrize("profiles", [A100, A30], ids=["a100", "a30"])
def test_every_layout_that_fits_is_found_and_no_other(profiles):
    for counts in product(*(range(it.most + 2) for it in profiles)):
        devices = {it.name: count for it, count in zip(profiles, counts, strict=True) if count}
        ways = product(*(combinations(it.starts, count) for it, count in zip(profiles, counts, strict=True)))
        fits = sum(counts) <= 7 and any(
            is_sound([(it, at) for it, starts in zip(profiles, way, strict=True) for at in starts], profiles)
            for way in ways
        )
        try:
            check(place(devices, profiles), devices, profiles)
        except ImpossibleLayoutError:
            assert not fits, devices


PARTS = [f"{part}c.{it.name}" for it in A100 for part in range(1, min(it.slices, 5))]


@settings(deadline=None)
@given(
    st.dictionaries(st.sampled_from([*PARTS, *(it.name for it in A100)]), st.integers(1, 4), max_size=3),
    st.permutations(A100),
)
def test_parts_are_packed_soundly_whatever_the_order(devices, shuffled):
    try:
        instances = place(devices, A100)
    except ImpossibleLayoutError:
        return
    check(instances, devices, A100)
    assert place(dict(reversed(devices.items())), shuffled) == instances


def test_parts_share_a_gpu_instance_and_need_a_size_that_exists():
    assert [it.devices for it in place({"1c.3g.20gb": 2, "2c.3g.20gb": 2}, A100)] == [
        ["2c.3g.20gb", "1c.3g.20gb"]
    ] * 2
    with pytest.raises(ImpossibleLayoutError, match="no profile 5c"):
        place({"5c.7g.40gb": 1}, A100)


def test_an_a30s_stock_layouts_ignore_the_counts_that_it_overstates():
    profiles = [replace(it, most=7) for it in A30]
    found = [
        layout.devices_of(MigSpec(True, stock=name), profiles)
        for name in ("balanced", "2g.12gb", "1g.6gb+me")
    ]
    assert found == [{"1g.6gb": 2, "2g.12gb": 1}, {"2g.12gb": 2}, {"1g.6gb+me": 1}]
