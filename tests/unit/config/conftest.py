"""Inventories as plain values, and configs from text."""

import pytest

from gpunode.module_utils.gpu.inventory import Gpu, Inventory, MigDevice, UnreadableGpu
from gpunode.module_utils.kubelet.device_list import advertised, by_id
from gpunode.module_utils.plugin_config.load import from_text

A100 = "NVIDIA A100-SXM4-40GB"


def _mig(index, slot, profile):
    slices = [int(part[:-1]) for part in profile.split(".")[:2] if part[-1] in "cg"]
    uuid = f"MIG-00000000-0000-4000-8000-{index:06x}{slot:06x}"
    return MigDevice(
        slot, uuid, profile, slot + 1, 0, 4864 * slices[-1], 14 * slices[0], slices[-1], slices[0]
    )


def _node(*cards, numa=0):
    """A card is a model's name, a list of MIG profiles, or None for one that NVML cannot read."""
    gpus = tuple(
        Gpu(
            index=index,
            uuid=f"GPU-00000000-0000-4000-8000-{index:012x}",
            name=card if isinstance(card, str) else A100,
            minor=index,
            pci_address=f"0000:{0x18 + index:02x}:00.0",
            numa_node=numa,
            memory=40 << 30,
            compute_capability=(8, 0),
            mig_mode="disabled" if isinstance(card, str) else "enabled",
            mig_devices=()
            if isinstance(card, str)
            else tuple(_mig(index, *each) for each in enumerate(card)),
        )
        for index, card in enumerate(cards)
        if card is not None
    )
    lost = tuple(UnreadableGpu(index, "GPU is lost") for index, card in enumerate(cards) if card is None)
    return Inventory("580.65.06", "13.0", gpus, lost)


@pytest.fixture(scope="session")
def node():
    return _node


@pytest.fixture(scope="session")
def four():
    return _node(*[A100] * 4)


@pytest.fixture(scope="session")
def counts(four):
    """How many devices each resource has under this config, by the name after the slash."""

    def counts(text, inventory=four):
        resources = advertised(inventory, from_text(text, "my.yaml"))
        return {name.removeprefix("nvidia.com/"): len(by_id(offers)) for name, offers in resources.items()}

    return counts
