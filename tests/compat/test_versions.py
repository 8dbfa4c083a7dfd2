"""The short form of `make compat`: a release and a play at each end of the supported range."""

import json
import platform
import re
import subprocess
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.version import Version
from unit.plugin.serving import write_gpu_spec

from ansible_collections.gpunode.k8s.plugins.plugin_utils.artifacts import program
from environments import CHECKOUT, NEWEST, OLDEST, OLDEST_NODE
from lab.plays import unlocked

_UNPACK = """
import sys
from pathlib import Path
from ansible_collections.gpunode.k8s.plugins.module_utils.host import release

home, archive = map(Path, sys.argv[1:])
changes = release.Changes("node_tools", False, home / "state.json")
delivery = release.Delivery(str(archive), release.sha256(archive), {})
release.install(changes, "it", delivery, home, home / "link")
"""
_SPAWN = """
import gpunode.deviceplugin.endpoint
import concurrent.futures, grpc, subprocess

server = grpc.server(concurrent.futures.ThreadPoolExecutor(1))
server.add_insecure_port("unix:socket")
server.start()
print({subprocess.run("true").returncode for _ in range(100)})
"""
_IMPORT = "import importlib, sys; [importlib.import_module(name) for name in sys.argv[1:]]"

nodes = pytest.mark.parametrize("node", [OLDEST_NODE, NEWEST], ids=lambda it: it.python)
ends = pytest.mark.parametrize(
    ("controller", "node"), [(OLDEST, OLDEST_NODE), (NEWEST, NEWEST)], ids=["oldest", "newest"]
)


def run(argv, env=None, cwd=CHECKOUT):
    done = subprocess.run(
        argv, env=env, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def modules_in(folder, package):
    paths = (path.relative_to(folder).with_suffix("") for path in folder.rglob("[!_]*.py"))
    return [".".join([package, *path.parts]) for path in paths]


def test_the_oldest_controller_has_the_lowest_versions_that_we_claim():
    def requirements(name):
        lines = (CHECKOUT / name).read_text().splitlines()
        found = [Requirement(line) for line in lines if not line.startswith("#")]
        return {it.name.replace(".", "-"): Version(next(iter(it.specifier)).version) for it in found}

    claimed = requirements("requirements.txt")
    runtime = yaml.safe_load((CHECKOUT / "meta/runtime.yml").read_text())
    assert Version(runtime["requires_ansible"].removeprefix(">=")) == claimed["ansible-core"]
    del claimed["pyyaml"]  # The node's pin decides it.
    assert claimed.items() <= requirements("requirements/oldest.txt").items()


@nodes
def test_a_release_unpacks_and_serves_a_kubelet(node, boot, kubelet, places, folder, tmp_path):
    python, machine = node.bare_bin / "python", boot("hgx")
    wheels = program.wheels(node.bare_bin.parents[1], program.Target("", node.python, platform.machine()))
    (tmp_path / "gpunode.zip").write_bytes(program.with_wheels(wheels))
    strict = [python, "-W", "error", "-c"]
    run([*strict, _UNPACK, tmp_path, tmp_path / "gpunode.zip"], cwd=CHECKOUT / "collections")
    release = tmp_path / "releases/it"
    names = modules_in(release / "lib/gpunode", "gpunode")
    assert {"gpunode.nri.serve", "gpunode.module_utils.packages.dnf.manager"} <= set(names)
    run([*strict, _IMPORT, *names], cwd=release / "lib")

    uuids = [gpu.uuid for gpu in machine.gpus]
    write_gpu_spec(folder, machine.gpus)
    kubelet.start()
    flags = ["--cdi-spec-dir", folder / "cdi", "--device-list-strategy", "cdi-cri"]
    env = {**machine.env, **places}
    with subprocess.Popen([release / "bin/gpunode", "serve", *flags], env=env) as process:
        try:
            plugin = kubelet.next_plugin()
            assert [(it.ID, it.health) for it in plugin.next_list()] == [(it, "Healthy") for it in uuids]
            chosen = plugin.prefer(uuids, 2, [uuids[5]])
            assert len(chosen) == 2
            assert uuids[5] in chosen
            assert {it.name.partition("=")[2] for it in plugin.allocate(*chosen).cdi_devices} == set(chosen)
        finally:
            process.terminate()
    assert process.returncode == 0


def test_a_plugin_that_serves_can_start_programs_under_python_3_9(tmp_path):
    assert run([OLDEST_NODE.bin / "python", "-c", _SPAWN], cwd=tmp_path) == "{0}\n"


def inventory_of(node, folder):
    host = {"ansible_connection": "local", **unlocked(folder, node.bin / "python")}
    inventory = {"gpu_nodes": {"hosts": {"node": {**host, "folder": str(folder)}}}}
    (folder / "hosts.json").write_text(json.dumps(inventory))
    return ["--inventory", folder / "hosts.json"]


@ends
def test_a_warning_from_the_node_is_shown_once_as_text(controller, node, boot, tmp_path):
    task = ["node", "--check", "-m", "gpunode.k8s.nvml_mig", "-a", "layout=all-enabled"]
    output = run([controller.bin / "ansible", *inventory_of(node, tmp_path), *task], boot("rtx").env)
    assert re.findall(r"^\[WARNING\]: node: (.*)", output, re.M) == [
        "The MIG layout covers no GPU of this node that has MIG, so it has no effect."
    ]


@ends
def test_a_play_runs_with_no_warning(controller, node, boot, tmp_path):
    machine = boot("a100")
    write_gpu_spec(tmp_path, machine.gpus[:1])
    (tmp_path / "config.toml").write_text("version = 2\n")
    command = [controller.bin / "ansible-playbook", *inventory_of(node, tmp_path)]

    output = run([*command, Path(__file__).with_name("play.yml")], machine.env)
    output += run([*command, "--syntax-check", *sorted(CHECKOUT.glob("playbooks/*.yml"))], machine.env)

    assert "WARNING" not in output, output
    results = json.loads((tmp_path / "results.json").read_text())
    assert "verify_timeout" in results["refused"]
    assert results["gpus"] == [gpu.uuid for gpu in machine.gpus]
    assert results["mig"] == [{"3g.20gb": 2}] * len(machine.gpus)
    assert f"k8s.device-plugin.nvidia.com/gpu={machine.gpus[0].uuid}" in results["cdi"]
    assert results["edits"] == [True, False]
