"""What holds for any config on any node."""

import json
from collections import defaultdict
from contextlib import suppress

from hypothesis import given, settings
from hypothesis import strategies as st

from gpunode.module_utils.base.errors import GpunodeError
from gpunode.module_utils.kubelet.device_list import advertised, by_id
from gpunode.module_utils.plugin_config.load import from_text
from gpunode.module_utils.plugin_config.model import Config, Slicing
from gpunode.module_utils.sharing.resources import remarks, unmatched

SEEDED = settings(derandomize=True, max_examples=100, deadline=None, database=None)
UUIDS = [f"GPU-00000000-0000-4000-8000-{index:012x}" for index in range(4)]
GPUS = st.sampled_from(["0", "1", "2", "3", *UUIDS])
ENTRIES = st.builds(
    Slicing,
    name=st.sampled_from(["nvidia.com/gpu", "nvidia.com/mig-1g.5gb"]),
    replicas=st.integers(1, 3),
    rename=st.sampled_from([None, "nvidia.com/a", "nvidia.com/gpu", "nvidia.com/mig-1g.5gb"]),
    devices=st.none() | st.integers(1, 3) | st.tuples(GPUS | st.sampled_from(["0:0", "1:1"])),
)
CONFIGS = st.builds(
    Config,
    mig_strategy=st.sampled_from(["none", "single", "mixed"]),
    excluded=st.just(()) | st.tuples(GPUS),
    slicing=st.lists(ENTRIES, min_size=1, max_size=3).map(tuple),
    rename_by_default=st.booleans(),
)
CARDS = st.sampled_from(["A100", ["1g.5gb"] * 2, ["1g.5gb", "3g.20gb"], [], None])


def offers(inventory, config):
    """For each piece of hardware, the resources and IDs under which it is offered. None for a refusal."""
    try:
        resources = advertised(inventory, config)
    except GpunodeError:
        return None
    found = defaultdict(list)
    for name, each in resources.items():
        for id, offer in by_id(each).items():
            found[offer.device.gpu.index, offer.device.uuid].append((name, id))
    return found


@SEEDED
@given(st.lists(CARDS, min_size=1, max_size=4), CONFIGS)
def test_all_usable_hardware_is_offered_once_and_in_one_shape(node, cards, config):
    inventory = node(*cards)
    found = offers(inventory, config)
    if found is None:
        return
    assert set(found) == {
        (gpu.index, unit.uuid)
        for gpu in inventory.gpus
        if not {str(gpu.index), gpu.uuid} & set(config.excluded)
        for unit in (
            gpu.mig_devices if gpu.mig_mode == "enabled" and config.mig_strategy != "none" else [gpu]
        )
    }
    for (_, uuid), offered in found.items():
        name = offered[0][0]
        assert offered in ([(name, uuid)], [(name, f"{uuid}::{n}") for n in range(len(offered))])


@SEEDED
@given(st.sampled_from(["A100", ["1g.5gb"] * 2]), CONFIGS, st.integers(0, 3))
def test_losing_one_of_like_gpus_changes_nothing_for_the_others(node, card, config, lost):
    before = offers(node(*[card] * 4), config)
    if before is not None:
        after = offers(node(*[None if index == lost else card for index in range(4)]), config)
        assert after == {key: offered for key, offered in before.items() if key[0] != lost}


SAMPLE = {
    "version": "v1",
    "flags": {"excludeGPUs": [3], "nvidiaDriverRoot": "/", "gfd": {"sleepInterval": "1s"}},
    "imex": {"channelIDs": [0], "required": False},
    "resources": {"gpus": [{"pattern": "*", "name": "a"}]},
    "sharing": {"timeSlicing": {"resources": [{"name": "a", "rename": "b", "replicas": 2, "devices": [0]}]}},
}
PIECES = [
    "&a ",
    "*a",
    "<<",
    "? ",
    "- ",
    "!!x ",
    "!",
    "|",
    "---\n",
    "%YAML 9\n",
    "\n",
    " #",
    "\t",
    "\0",
    "\ud800",
    ": ",
]
PIECES += [
    "{",
    "}",
    "[",
    "]",
    ",",
    '"',
    "null",
    "\\ud800",
    "\\0",
    "\\U99999999",
    "9" * 5000,
    "\xb2",
    "\ufffe",
]
SCALARS = st.none() | st.integers() | st.floats() | st.text(max_size=5) | st.sampled_from(PIECES)
VALUES = SCALARS | st.lists(SCALARS | st.just([[]]), max_size=2) | st.just({"name": {}})


def places(tree):
    for key in range(len(tree)) if isinstance(tree, list) else tree if isinstance(tree, dict) else ():
        yield tree, key
        yield from places(tree[key])


def use(text, inventory):
    with suppress(GpunodeError):
        config = from_text(text, "c")
        advertised(inventory, config), unmatched(inventory, config), remarks(inventory, config)


@SEEDED
@given(VALUES)
def test_any_value_in_any_place_is_taken_or_refused_without_a_traceback(four, value):
    tree = json.loads(json.dumps(SAMPLE))
    for parent, key in list(places(tree)):
        old, parent[key] = parent[key], value
        use(json.dumps(tree), four)
        parent[key] = old


@SEEDED
@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=5).map("".join), st.integers(0, 9))
def test_any_damage_to_the_text_is_taken_or_refused_without_a_traceback(four, damage, offset):
    text = json.dumps(SAMPLE)
    use(damage, four)
    for at in range(offset, len(text), 20):
        use(text[:at] + damage + text[at:], four)
