"""Which index each GPU gets when the hardware changes."""

import json
from dataclasses import replace

import pytest

from gpunode.module_utils.base.errors import GpunodeError
from gpunode.module_utils.gpu import numbering
from gpunode.module_utils.gpu.inventory import Gpu, Inventory, MigDevice, UnreadableGpu
from gpunode.module_utils.gpu.numbering import Chassis, KnownGpus, number


def node(cards, name="A100", unreadable=()):
    """`cards` has a letter for the card in each PCI slot, and a dash for an empty one."""
    present = [(slot, card) for slot, card in enumerate(cards) if card != "-"]
    gpus = [
        Gpu(index, card, name, index, f"0000:{slot:02x}:00.0", 0, 1 << 30, (8, 0), "disabled")
        for index, (slot, card) in enumerate(present)
    ]
    lost = tuple(UnreadableGpu(gpu.index, "GPU is lost") for gpu in gpus if gpu.uuid in unreadable)
    found = Inventory("580.1", None, tuple(gpu for gpu in gpus if gpu.uuid not in unreadable), lost)
    return found, {gpu.pci_address for gpu in gpus}


def boot(known, cards, machine="one", **more):
    """The cards by index, with a missing one in upper case, and what the node then remembers."""
    found, on_bus = node(cards, **more)
    inventory, known = number(found, known, Chassis(on_bus, machine))
    shown = {gpu.index: gpu.uuid for gpu in inventory.gpus}
    shown.update({gpu.index: gpu.known.uuid.upper() if gpu.known else "?" for gpu in inventory.unreadable})
    return "".join(shown.get(index, "-") for index in range(max(shown) + 1)), known


FOUR = boot(KnownGpus(), "-abcd")[1]


@pytest.mark.parametrize(
    ("cards", "more", "expected"),
    [
        pytest.param("--bcd", {}, "Abcd", id="absent"),
        pytest.param("-abcd", {"unreadable": "b"}, "aBcd", id="unreadable"),
        pytest.param("--bcd", {"unreadable": "c"}, "AbCd", id="absent and unreadable"),
        pytest.param("-----", {}, "ABCD", id="all absent"),
        pytest.param("--bxd", {}, "Abxd", id="replaced in its slot"),
        pytest.param("--bcdx", {}, "xbcd", id="replaced in another slot"),
        pytest.param("-dbca", {}, "abcd", id="two cards swapped"),
        pytest.param("-bcd", {}, "Abcd", id="the addresses close up too"),
        pytest.param("xabcd", {}, "abcdx", id="added"),
        pytest.param("xabcd", {"unreadable": "a"}, "Abcdx", id="added beside a slow card"),
        pytest.param("-wxyz", {}, "wxyz", id="a new cloud host"),
        pytest.param("------wxyz", {}, "wxyz", id="a new cloud host with other addresses"),
        pytest.param("--xyz", {}, "Axyz", id="a new cloud host that lacks one"),
        pytest.param("-xy", {"machine": "two"}, "xy", id="a clone on a smaller machine"),
        pytest.param("--x", {"name": "T4"}, "x", id="another type of machine"),
        pytest.param("--bcd", {"machine": "two"}, "Abcd", id="a new mainboard"),
    ],
)
def test_a_card_keeps_its_index_and_a_missing_one_is_listed(cards, more, expected):
    first, known = boot(FOUR, cards, **more)

    assert first == expected
    assert boot(known, cards, **more) == (expected, known)


def test_a_forgotten_card_is_not_missed_until_it_has_been_back():
    known = replace(FOUR, forgotten=frozenset("a"))
    assert boot(known, "--bcd")[0] == boot(known, "-abcd", unreadable="a")[0] == "-bcd"

    back, known = boot(known, "-abcd")
    assert (back, boot(known, "--bcd")[0]) == ("abcd", "Abcd")


def test_a_gpu_that_was_never_read_gets_its_own_index_later():
    first, known = boot(KnownGpus(), "abc", unreadable="b")
    assert (first, boot(known, "abc")[0]) == ("a?c", "abc")


def test_the_file_holds_all_that_is_remembered(tmp_path):
    cut = replace(FOUR.gpus[0], mig_devices=(MigDevice(0, "MIG-a", "7g.40gb", 0, 0, 40192, 98, 7, 7),))
    known = replace(FOUR, gpus=(cut, *FOUR.gpus[1:]), forgotten=frozenset("b"))
    numbering.write(tmp_path, known)
    assert numbering.read(tmp_path) == known


@pytest.mark.parametrize("damage", [{"index": "0"}, {"index": 1}, {"uuid": None}, {"colour": 1}])
def test_a_damaged_file_is_reported_and_not_replaced(tmp_path, damage):
    numbering.write(tmp_path, FOUR)
    path = tmp_path / numbering.FILE
    fields = json.loads(path.read_text())
    fields["gpus"][0].update(damage)
    path.write_text(json.dumps(fields))

    assert "is damaged" in numbering.numbered(node("ab")[0], tmp_path).numbering_error
    with pytest.raises(GpunodeError, match="gpunode forget --all"):
        numbering.remember(node("ab")[0], tmp_path)
    assert json.loads(path.read_text()) == fields
