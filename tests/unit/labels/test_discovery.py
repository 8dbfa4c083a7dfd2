"""The labels of described nodes."""

import re
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpunode.module_utils.base.errors import GpunodeError
from gpunode.module_utils.gpu.inventory import Gpu, Inventory, MigDevice, UnreadableGpu
from gpunode.module_utils.labels import devices, discovery
from gpunode.module_utils.labels.discovery import Machine, read_machine, vgpu_labels
from gpunode.module_utils.plugin_config.model import Config, Pattern, Slicing

A100, GPU = "NVIDIA A100-SXM4-40GB", "nvidia.com/gpu"
SINGLE, MIXED = Config(mig_strategy="single"), Config(mig_strategy="mixed")
VALID = re.compile(r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")


def gpu(index, name=A100, cut=None, **fields):
    migs = tuple(
        MigDevice(slot, f"MIG-{index}-{slot}", profile, slot, 0, 4864 * g, 14 * g, g, g, 1, 2, 3, 4, 5)
        for slot, profile in enumerate(cut or ())
        for g in [int(profile[0])]
    )
    mode = "disabled" if cut is None else "enabled"
    made = Gpu(index, f"GPU-{index}", name, index, f"0000:0{index}:00.0", 0, 40 * 2**30, (8, 0), mode, migs)
    return replace(made, **fields)


def labels(gpus, config=None, machine=None, driver="580.65.06"):
    found = discovery.labels(Inventory(driver, "13.0", tuple(gpus)), config or Config(), machine or Machine())
    assert all(map(devices.is_discovered, found))
    return {key.removeprefix("nvidia.com/"): value for key, value in found.items()}


def sharing(found, stem="gpu"):
    return [found[f"{stem}.{suffix}"] for suffix in ("product", "count", "replicas", "sharing-strategy")]


def test_a_plain_node():
    machine = Machine("DGX  A100 (rev. 2)", {"0000:00:00.0": "0x030200", "0000:01:00.0": "0x030200"})
    assert labels([gpu(0), gpu(1)], machine=machine) == {
        "cuda.driver-version.full": "580.65.06",
        "cuda.driver-version.major": "580",
        "cuda.driver-version.minor": "65",
        "cuda.driver-version.revision": "06",
        "cuda.driver.major": "580",
        "cuda.driver.minor": "65",
        "cuda.driver.rev": "06",
        "cuda.runtime-version.full": "13.0",
        "cuda.runtime-version.major": "13",
        "cuda.runtime-version.minor": "0",
        "cuda.runtime.major": "13",
        "cuda.runtime.minor": "0",
        "gpu.compute.major": "8",
        "gpu.compute.minor": "0",
        "gpu.count": "2",
        "gpu.family": "ampere",
        "gpu.machine": "DGX-A100-rev.-2",
        "gpu.memory": "40960",
        "gpu.mode": "compute",
        "gpu.product": "NVIDIA-A100-SXM4-40GB",
        "gpu.replicas": "1",
        "gpu.sharing-strategy": "none",
        "mig.capable": "true",
        "mps.capable": "false",
        "vgpu.present": "false",
    }


def test_what_a_gpu_does_not_tell_is_left_out():
    found = labels([gpu(0, memory=None, compute_capability=None, mig_mode=None)], driver="550.120")
    assert not {"gpu.memory", "gpu.family", "gpu.compute.major"} & set(found)
    assert (found["gpu.machine"], found["gpu.mode"], found["mig.capable"]) == ("unknown", "unknown", "false")
    assert found["cuda.driver-version.revision"] == found["cuda.driver.rev"] == ""


def test_a_driver_version_of_another_form_is_refused():
    with pytest.raises(GpunodeError, match="'580', which is not"):
        labels([gpu(0)], driver="580")


@pytest.mark.parametrize(
    ("capability", "family"),
    [
        ((6, 1), "pascal"),
        ((7, 2), "volta"),
        ((7, 5), "turing"),
        ((8, 7), "ampere"),
        ((8, 9), "ada-lovelace"),
        ((10, 3), "blackwell"),
        ((11, 0), "undefined"),
        ((12, 1), "blackwell"),
        ((13, 0), "rubin"),
    ],
)
def test_the_family(capability, family):
    assert labels([gpu(0, compute_capability=capability)])["gpu.family"] == family


@pytest.mark.parametrize(("cliques", "label"), [(["u.1", None], "u.1"), (["u.1", "u.2"], None)])
def test_the_clique_needs_agreement(cliques, label):
    assert labels([gpu(i, clique=c) for i, c in enumerate(cliques)]).get("gpu.clique") == label


def test_an_excluded_display_card_leaves_no_trace():
    gpus = [gpu(0, "NVIDIA T400", mig_mode=None), gpu(1)]
    machine = Machine("", {"0000:00:00.0": "0x030000", "0000:01:00.0": "0x030200"})
    assert labels(gpus, machine=machine)["gpu.mode"] == "unknown"
    assert labels(gpus, Config(excluded=("0",)), machine) == labels(gpus[1:], machine=machine)
    assert labels(gpus, Config(excluded=("0", "1"))) == {"vgpu.present": "false"}


@pytest.mark.parametrize(
    ("config", "ending", "replicas"),
    [
        (Config(slicing=(Slicing(GPU, 4),)), "-SHARED", "4"),
        (Config(slicing=(Slicing(GPU, 4),), rename_by_default=True), "", "4"),
        (Config(slicing=(Slicing(GPU, 4, "nvidia.com/ci"),)), "", "4"),
        (
            Config(
                slicing=(Slicing(GPU, 6, "nvidia.com/a", ("0",)), Slicing(GPU, 2, "nvidia.com/b", ("1",)))
            ),
            "",
            "6",
        ),
        (
            Config(gpu_patterns=(Pattern("*A100*", "nvidia.com/a"),), slicing=(Slicing("nvidia.com/a", 2),)),
            "-SHARED",
            "2",
        ),
        (Config(gpu_patterns=(Pattern("*A100*", "nvidia.com/a"),), slicing=(Slicing(GPU, 2),)), "", "1"),
    ],
)
def test_sharing_is_what_the_plugin_does(config, ending, replicas):
    strategy = "none" if replicas == "1" else "time-slicing"
    assert sharing(labels([gpu(0), gpu(1)], config)) == [
        f"NVIDIA-A100-SXM4-40GB{ending}",
        "2",
        replicas,
        strategy,
    ]


@pytest.mark.parametrize(
    ("gpus", "config", "chosen"),
    [
        ([gpu(0, "B"), gpu(1, "A")], Config(), ["B", "1"]),
        ([gpu(0, "B"), gpu(1, "A"), gpu(2, "A")], Config(), ["A", "2"]),
        ([gpu(0, "A", []), gpu(1, "A", []), gpu(2, "B")], Config(), ["B", "1"]),
        (
            [gpu(0, "A"), gpu(1, "A"), gpu(2, "B")],
            Config(gpu_patterns=(Pattern("A", "nvidia.com/a"),)),
            ["B", "1"],
        ),
    ],
)
def test_one_of_several_models_is_chosen_by_rule(gpus, config, chosen):
    assert sharing(labels(gpus, config))[:2] == chosen
    (warning,) = discovery.warnings(Inventory("1.2", None, tuple(gpus)), config)
    assert warning.endswith("models: A, B.")


def test_mig_single_overwrites_the_plain_labels():
    gpus = [gpu(0, cut=["2g.10gb"] * 3), gpu(1, cut=["2g.10gb"] * 3)]
    found = labels(gpus, replace(SINGLE, slicing=(Slicing(GPU, 2),)))
    assert sharing(found) == ["NVIDIA-A100-SXM4-40GB-MIG-2g.10gb-SHARED", "6", "2", "time-slicing"]
    suffixes = ["memory", "multiprocessors", "slices.gi", "slices.ci", "family"]
    assert [found[f"gpu.{suffix}"] for suffix in suffixes] == ["9728", "28", "2", "2", "ampere"]
    engines = ["copy", "decoder", "encoder", "jpeg", "ofa"]
    assert [found[f"gpu.engines.{engine}"] for engine in engines] == ["1", "2", "3", "4", "5"]
    assert sharing(labels(gpus)) == ["NVIDIA-A100-SXM4-40GB", "2", "0", "none"]
    assert labels([gpu(0)], SINGLE) == {**labels([gpu(0)]), "mig.strategy": "single"}


@pytest.mark.parametrize("second", [None, [], ["2g.10gb"]])
def test_mig_single_marks_a_layout_that_it_cannot_serve(second):
    gpus = (gpu(0, cut=["1g.5gb"]), gpu(1, cut=second))
    found = labels(gpus, SINGLE)
    assert sharing(found) == ["NVIDIA-A100-SXM4-40GB-MIG-INVALID", "0", "0", ""]
    assert (found["gpu.memory"], found["gpu.family"]) == ("0", "ampere")
    assert "-MIG-INVALID" in discovery.warnings(Inventory("1.2", None, gpus), SINGLE)[0]
    assert labels(gpus, replace(SINGLE, excluded=("1",)))["gpu.count"] == "1"


def test_mig_mixed_has_labels_for_each_profile():
    gpus = [gpu(0, cut=["1g.5gb", "1g.5gb", "1g.5gb+me"]), gpu(1), gpu(2, cut=[])]
    found = labels(gpus, replace(MIXED, slicing=(Slicing("nvidia.com/mig-1g.5gb", 3),)))
    model = "NVIDIA-A100-SXM4-40GB"
    assert sharing(found) == [model, "3", "1", "none"]
    assert sharing(found, "mig-1g.5gb") == [f"{model}-MIG-1g.5gb-SHARED", "2", "3", "time-slicing"]
    assert sharing(found, "mig-1g.5gb.me") == [f"{model}-MIG-1g.5gb.me", "1", "1", "none"]


def test_an_unreadable_gpu_is_not_counted():
    inventory = Inventory("1.2", None, (gpu(0),), (UnreadableGpu(1, "GPU is lost"),))
    assert discovery.labels(inventory, Config(), Machine())["nvidia.com/gpu.count"] == "1"
    assert "GPU 1: GPU is lost" in discovery.warnings(inventory, Config())[0]


def test_a_long_name_gives_way_to_the_profile_and_the_mark():
    card = gpu(0, "NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition", ["1g.24gb+gfx"])
    product = labels([card], replace(SINGLE, slicing=(Slicing(GPU, 2),)))["gpu.product"]
    assert product == "NVIDIA-RTX-PRO-6000-Blackwell-Max-Q-Work-MIG-1g.24gb.gfx-SHARED"


TEXT = st.text(max_size=90) | st.text("aZ9 .-_+/\n", min_size=40, max_size=90)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(TEXT, TEXT, st.sampled_from(["1g.5gb", "7g.282gb+me.all", "2g.48gb-me"]))
def test_every_label_is_valid(name, text, profile):
    gpus = [gpu(0, name, [profile], clique=text), gpu(1, name)]
    resources = (GPU, f"nvidia.com/mig-{profile.replace('+', '.')}")
    config = replace(MIXED, slicing=tuple(Slicing(resource, 2) for resource in resources))
    found = labels(gpus, config, Machine(text))
    assert all(VALID.fullmatch(key) and (VALID.fullmatch(value) or not value) for key, value in found.items())
    assert found["gpu.product"].endswith("SHARED")
    assert found[f"mig-{profile.replace('+', '.')}.product"].endswith(
        f"MIG-{profile.replace('+', '.')}-SHARED"
    )


@settings(derandomize=True, deadline=None)
@given(TEXT, TEXT)
def test_any_parts_fit(first, second):
    fitted = devices.fit(first, second)
    assert not fitted or VALID.fullmatch(fitted)
    assert devices.fit(fitted) == fitted


def space(records, signature=b"VF"):
    """A configuration space with power management, and then a vendor's capability."""
    made = bytearray(256)
    made[0x06], made[0x34], made[0x60:0x62] = 0x10, 0x60, b"\x01\x80"
    capability = bytes([0x09, 0, 5 + len(records)]) + signature + records
    made[0x80 : 0x80 + len(capability)] = capability
    return bytes(made)


def test_a_vgpu_guest_learns_its_hosts_driver(tmp_path):
    records = b"\x07\x04ab" + b"\x00\x16" + b"570.133\0\0\0" + b"r572_00\0\0\0"
    for address, vendor, config in [
        ("0000:00:01.0", "0x8086", b""),
        ("0000:00:00.0", "0x10de", space(records)),
    ]:
        (tmp_path / address).mkdir()
        for name, content in {
            "vendor": f"{vendor}\n".encode(),
            "class": b"0x030000\n",
            "config": config,
        }.items():
            (tmp_path / address / name).write_bytes(content)
    found = labels([gpu(0)], machine=read_machine(tmp_path / "absent", tmp_path))
    keys = ["vgpu.present", "vgpu.host-driver-version", "vgpu.host-driver-branch", "gpu.mode"]
    assert [found[key] for key in keys] == ["true", "570.133", "r572_00", "graphics"]


@pytest.mark.parametrize(
    ("config", "present"),
    [
        (space(b"", b"\0\0"), "false"),
        (b"\xff" * 256, "false"),
        (space(b"")[:0x61] + b"\x60" + bytes(0x9E), "false"),
        (space(b"\x07\x00" + bytes(30)), "true"),
        (space(b"")[:64], None),
    ],
    ids=["bare metal", "off the bus", "a loop", "an empty record", "unprivileged"],
)
def test_other_configuration_spaces(config, present):
    assert vgpu_labels([config]) == ({"vgpu.present": present} if present else {})
