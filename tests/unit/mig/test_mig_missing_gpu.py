"""A MIG layout on a node that has booted without one of the GPUs that it remembers."""

from dataclasses import replace

import pytest

from ansible_collections.gpunode.k8s.plugins.module_utils.base import paths
from ansible_collections.gpunode.k8s.plugins.module_utils.base.errors import GpunodeError
from ansible_collections.gpunode.k8s.plugins.module_utils.gpu import numbering
from ansible_collections.gpunode.k8s.plugins.module_utils.gpu.nvml import read_inventory
from ansible_collections.gpunode.k8s.plugins.module_utils.gpu.nvml.mig_geometry import read_survey
from ansible_collections.gpunode.k8s.plugins.module_utils.mig import plan
from ansible_collections.gpunode.k8s.plugins.module_utils.mig.restore import differences, restore
from lab.sim import hardware

WHOLE = {"7g.40gb": 1}


@pytest.fixture
def node(a100, monkeypatch):
    monkeypatch.setattr(paths, "PLUGIN_STATE", a100.root / "state")
    numbering.remember(read_inventory(), paths.PLUGIN_STATE)
    hardware.unplug(a100.root, a100.gpus[0].pci_address)
    a100.boot()
    return a100


def test_a_layout_stays_with_its_cards_and_waits_for_the_missing_one(node):
    request = node.request([{"gpus": [0, 2], "profiles": WHOLE}])
    outcome = node.make([{"gpus": [0, 2], "profiles": WHOLE}])
    stored = [*plan.postponed(request.rules, outcome.survey, []), *outcome.targets]

    assert [target.uuid for target in stored] == [node.gpus[0].uuid, node.gpus[2].uuid]
    assert node.profiles() == [None, ["7g.40gb"], None]
    assert (restore(stored, root=node.root)[1], differences(stored)) == ([], [])

    hardware.unplug(node.root)
    node.boot()
    assert restore(stored, root=node.root)[1] == []
    assert node.profiles() == [["7g.40gb"], None, ["7g.40gb"], None]


def test_a_card_that_has_moved_to_the_missing_ones_address_does_not_get_its_layout(node):
    (target,) = plan.postponed(node.request([{"gpus": [0], "profiles": WHOLE}]).rules, read_survey(), [])

    restore([replace(target, pci_address=node.gpus[1].pci_address)], root=node.root)

    assert node.profiles() == [None] * 3


def test_an_index_is_refused_while_the_remembered_gpus_cannot_be_read(node):
    (paths.PLUGIN_STATE / numbering.FILE).write_text("")
    with pytest.raises(GpunodeError, match="cannot tell which card has the index 2"):
        node.apply([{"gpus": [2], "profiles": WHOLE}])


@pytest.mark.parametrize("gpus", [None, "", [None], [0, ""]])
def test_null_names_no_gpu(node, gpus):
    with pytest.raises(GpunodeError, match=r"gpus (must be|needs)"):
        node.request([{"gpus": gpus, "profiles": WHOLE}])
