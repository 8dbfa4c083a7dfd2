"""The generator with the lab's nvidia-ctk, over the simulated NVML."""

import json
import subprocess
from dataclasses import replace

import pytest
import yaml

from gpunode import cli
from gpunode.module_utils.base.errors import GpunodeError
from gpunode.module_utils.cdi import generator
from gpunode.module_utils.cdi.registry import resolvable_devices
from gpunode.module_utils.cdi.toolkit import DROP_IN, UNIT
from gpunode.module_utils.gpu.inventory import MigDevice, UnreadableGpu
from lab.sim import hardware, mig
from lab.sim.packages import ctk

PLUGIN_FILE = "k8s.device-plugin.nvidia.com-gpu.json"


def install(node, version="1.20.0"):
    for name, program in ctk.files(version).items():
        (node.root / name).write_bytes(program.content)
        (node.root / name).chmod(0o755)


@pytest.fixture(autouse=True)
def toolkit(node, monkeypatch):
    for name in ("LD_LIBRARY_PATH", "GPUSIM_STATE"):
        monkeypatch.setenv(name, node.env[name])
    (node.root / "var").mkdir()
    (node.root / "var/run").symlink_to("../run")
    node.inventory = replace(node.inventory, gpus=node.inventory.gpus[:2])
    install(node)


def answer(node, script):
    """Put a program in nvidia-ctk's place that knows its version, and runs this for anything else."""
    (node.root / "usr/bin/nvidia-ctk").write_text(
        f'#!/bin/sh\n[ "$1" != --version ] || exec echo "CLI version 1.20.0"\n{script}\n'
    )


def common(node):
    return json.loads((node.specs / PLUGIN_FILE).read_text())["containerEdits"]


def test_both_generators_give_the_same_names_and_nodes_with_mig_and_a_lost_gpu(node):
    (uuid,) = mig.cut(node.root, 0, ["1g.10gb"])
    hardware.lose_gpu(node.root, 2)
    part = MigDevice(0, uuid, "1g.10gb", 7, 0, 9984, 16, 1, 1, cap_minors=(336, 337))
    first, second = node.inventory.gpus
    gpus = (replace(first, mig_mode="enabled", mig_devices=(part,)), second)
    node.inventory = replace(node.inventory, gpus=gpus, unreadable=(UnreadableGpu(2, "GPU is lost"),))

    outcome = node.generate()

    assert (outcome.generator, len(outcome.warnings)) == ("nvidia-ctk", 1)
    assert {hook["path"] for hook in common(node)["hooks"]} == {str(node.root / "usr/bin/nvidia-cdi-hook")}
    assert not node.generate().changed
    with_hooks = resolvable_devices([node.specs])
    assert node.generate(generator="builtin").changed
    assert "hooks" not in common(node)
    assert resolvable_devices([node.specs]) == with_hooks
    assert len(with_hooks["nvidia.com/gpu=0:0"]) == 3


def test_nothing_that_goes_stale_or_that_an_old_runtime_rejects_is_taken_over(node, monkeypatch):
    monkeypatch.setenv("NVIDIA_CTK_CDI_OUTPUT_FILE_PATH", str(node.root / "elsewhere.yaml"))
    (node.root / "run/nvidia-persistenced").mkdir(parents=True)
    (node.root / "run/nvidia-persistenced/socket").touch()

    node.generate(generator="nvidia-ctk")

    texts = [path.read_text() for path in node.specs.iterdir()]
    assert [yaml.safe_load(text)["cdiVersion"] for text in texts] == ["0.5.0"] * 3
    assert [word for word in ("/socket", "major", "&id") if word in "".join(texts)] == []


def first_nodes(spec):
    return spec["devices"][0]["containerEdits"]["deviceNodes"]


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda spec: spec["devices"].pop(0), "which NVML lists"),
        (lambda spec: first_nodes(spec).append({"path": "/dev/nvidia7"}), "also gives /dev/nvidia7"),
        (lambda spec: spec["containerEdits"]["deviceNodes"].append({"path": "/dev/nvidia7"}), "also gives"),
        (lambda spec: spec["containerEdits"]["deviceNodes"].pop(0), "lacks /dev/nvidia-uvm"),
        (lambda spec: spec["containerEdits"].update(mounts=[]), "lacks libcuda"),
        (lambda spec: spec["containerEdits"]["hooks"][0].update(path="/gone"), "/gone, which does not exist"),
        (lambda spec: spec.update(cdiVersion="0.7.0", annotations={"a": "b"}), "from 0.6.0 on"),
    ],
)
def test_a_wrong_answer_is_never_put_in_place(node, spoil, reason):
    node.generate(generator="builtin")
    before = (node.specs / PLUGIN_FILE).read_text()
    flags = ["--format=json", "--device-name-strategy=uuid", f"--driver-root={node.root}"]
    hook = "--nvidia-cdi-hook-path=/bin/sh"
    spec = json.loads(
        subprocess.check_output([node.root / "usr/bin/nvidia-ctk", "cdi", "generate", *flags, hook])
    )
    spec["devices"] = [d for gpu in node.inventory.gpus for d in spec["devices"] if d["name"] == gpu.uuid]
    spoil(spec)
    answer(node, f"echo '{json.dumps(spec)}'")

    with pytest.raises(GpunodeError, match=reason):
        node.generate(generator="nvidia-ctk")

    assert (node.specs / PLUGIN_FILE).read_text() == before


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda node: install(node, "1.19.0"), "known container escapes"),
        (lambda node: install(node, "1.19.1-rc.2"), "known container escapes"),
        (lambda node: (node.root / "usr/bin/nvidia-cdi-hook").unlink(), "not both installed"),
        (lambda node: answer(node, "echo no driver >&2; exit 3"), "exited with 3: no driver"),
        (lambda node: answer(node, "echo ["), "spec is not valid"),
    ],
)
def test_an_unusable_nvidia_ctk_fails_who_insists_and_leaves_the_units_a_way_out(node, damage, reason):
    (node.root / "cdi.json").write_text(generator.settings_text("nvidia-ctk"))
    damage(node)

    with pytest.raises(GpunodeError, match=reason):
        node.generate(generator="nvidia-ctk")
    assert not node.specs.exists()
    outcome = node.generate()

    assert (outcome.generator, reason in outcome.warnings[0]) == ("builtin", True)
    assert "hooks" not in common(node)


def test_the_stored_choice_holds_until_a_flag_overrides_it(node):
    install(node, "1.19.1")
    (node.root / "cdi.json").write_bytes(b'\xef\xbb\xbf{"generator": "builtin",\r\n"version": 1}\r\n')
    outcome = node.generate()
    assert (outcome.generator, outcome.warnings) == ("builtin", [])

    assert cli.main(["cdi", "generate", "--output-dir", str(node.specs), "--generator", "auto"]) == 0

    assert "hooks" in common(node)


@pytest.mark.parametrize(
    "text", ["{", '{"version": 2, "generator": "auto"}', '{"version": 1, "generater": "auto"}']
)
def test_a_damaged_choice_brings_no_hooks(node, text):
    (node.root / "cdi.json").write_text(text)

    outcome = node.generate()

    assert (outcome.generator, "cdi.json is not valid" in outcome.warnings[0]) == ("builtin", True)


def test_no_toolkit_means_the_built_in_generator():
    assert [generator.chosen("auto", toolkit=toolkit) for toolkit in (True, False)] == ["auto", "builtin"]
    with pytest.raises(GpunodeError, match="gpunode_toolkit_enabled"):
        generator.chosen("nvidia-ctk", toolkit=False)


@pytest.mark.parametrize("state", ["redirected", "its own", "masked"])
def test_the_toolkits_file_is_replaced_only_where_we_do_its_units_work(node, state):
    node.generate(generator="builtin")
    files = {
        f"usr/lib/systemd/system/{UNIT}": "",
        "etc/nvidia-container-toolkit/nvidia-cdi-refresh.env": "# A=1\r\nNVIDIA_CTK_DEBUG=1\r\n",
        **({} if state == "its own" else {DROP_IN.relative_to("/"): ""}),
    }
    for name, text in files.items():
        (node.root / name).parent.mkdir(parents=True)
        (node.root / name).write_text(text)
    if state == "masked":
        (node.root / "etc/systemd/system" / UNIT).symlink_to("/dev/null")
    output = f"--output={node.specs}/nvidia.yaml"
    subprocess.check_call(
        [node.root / "usr/bin/nvidia-ctk", "cdi", "generate", f"--driver-root={node.root}", output]
    )

    warnings = node.generate(generator="builtin").warnings

    assert ("gpunode" in (node.specs / "nvidia.yaml").read_text().splitlines()[0]) == (state == "redirected")
    assert any("sets NVIDIA_CTK_DEBUG, to no effect" in text for text in warnings) == (state == "redirected")
