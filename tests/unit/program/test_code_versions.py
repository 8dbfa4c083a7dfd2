"""Which edits restart which daemon, and which release the roles go by."""

import ast
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from unit.tasks import make_task

import gpunode
from ansible_collections.gpunode.k8s.plugins.module_utils.base.components import (
    COMPONENTS,
    DEVICES_UNIT,
    NRI_UNIT,
    PLUGIN_UNIT,
)
from ansible_collections.gpunode.k8s.plugins.module_utils.host import release
from ansible_collections.gpunode.k8s.plugins.plugin_utils.artifacts import program
from ansible_collections.gpunode.k8s.plugins.plugin_utils.components import node_tools
from ansible_collections.gpunode.k8s.plugins.plugin_utils.framework.host_state import Operation

TARGET = program.Target("/usr/bin/python3.13", "3.13", "x86_64")
OWN, OWN_CODE = program.release_id(TARGET), program.code_versions(TARGET)[PLUGIN_UNIT]
COMMANDS = [command for component in COMPONENTS for _, command in component.daemons]


@pytest.mark.parametrize(
    ("path", "restarted"),
    [
        ("module_utils/packages/dnf/locks.py", set()),
        ("module_utils/host/systemd.py", set()),
        ("module_utils/cdi/generator.py", set()),
        ("deviceplugin/service.py", {PLUGIN_UNIT}),
        ("module_utils/mig/layout.py", {PLUGIN_UNIT}),  # It is imported only where there is a layout.
        ("nri/service.py", {NRI_UNIT}),
        ("cdi_watch.py", {DEVICES_UNIT}),
        ("__init__.py", {PLUGIN_UNIT, NRI_UNIT, DEVICES_UNIT}),
    ],
)
def test_an_edit_restarts_only_the_daemons_that_can_import_the_file(path, restarted):
    name = f"gpunode/{path}"
    before = program.daemon_digests(program.FILES)
    after = program.daemon_digests({**program.FILES, name: program.FILES[name] + b"# A comment.\n"})
    assert {unit for unit in before if before[unit] != after[unit]} == restarted


def test_the_python_and_the_pins_count(monkeypatch):
    targets = [
        TARGET,
        program.Target("/usr/local/bin/python3.13", "3.13", "x86_64"),
        program.Target("/usr/bin/python3.13", "3.13", "aarch64"),
    ]
    assert len({program.release_id(it) for it in targets}) == 3
    assert len({program.code_versions(it)[PLUGIN_UNIT] for it in targets}) == 3
    monkeypatch.setitem(program._PINS, program.lock_for("3.13"), "other")
    assert program.release_id(TARGET) != OWN
    assert program.code_versions(TARGET)[PLUGIN_UNIT] != OWN_CODE


@pytest.mark.parametrize("command", COMMANDS)
def test_python_loads_no_file_that_is_not_counted(command):
    """Every import statement of the counted files is run, also those inside functions."""
    counted = program.imported_by(command, program.FILES)
    script = ["import sys"]
    for path in counted:
        package = path.rpartition("/")[0].replace("/", ".")
        for node in ast.walk(ast.parse(program.FILES[path])):
            if isinstance(node, (ast.Import, ast.ImportFrom)):
                script.append(f"exec({ast.unparse(node)!r}, {{'__package__': {package!r}}})")
    script.append(
        "print(*(it.__file__ or '' for name, it in sys.modules.items() if name.startswith('gpunode')))"
    )
    root = Path(gpunode.__file__).parents[1]
    loaded = subprocess.check_output([sys.executable, "-"], input="\n".join(script), cwd=root, text=True)
    entries = {"gpunode/cli.py", f"gpunode/commands/{command.replace(' ', '_')}.py"}
    packages = {it for it in counted if it.endswith("__init__.py")}
    assert {str(Path(it).relative_to(root)) for it in loaded.split()} | entries | packages == counted


def node(current, *, intact=True, check_mode=False, skipped=(), back_to=None):
    releases = {"old": {PLUGIN_UNIT: "old code"}, "released": {}, **({OWN: {}} if current == OWN else {})}
    system = SimpleNamespace(python=TARGET.executable, python_version="3.13", architecture="x86_64")
    task = make_task(
        {"ansible_skip_tags": skipped},
        facts=SimpleNamespace(system=system, release=current, releases=releases),
        check_mode=check_mode,
        stand_ins={release.activate: lambda changes, name: intact, release.install: lambda *arguments: None},
    )
    task.state.operation = Operation(release=back_to)
    return task


@pytest.mark.parametrize("check_mode", [False, True])
@pytest.mark.parametrize(("current", "code"), [("old", "old code"), ("released", "released"), (None, "")])
def test_without_node_tools_the_nodes_own_release_counts(current, code, check_mode):
    task = node(current, check_mode=check_mode, skipped=["node_tools"])
    assert (node_tools.release_id(task), node_tools.code_version(task, PLUGIN_UNIT)) == (current, code)
    assert not task.runner.called


@pytest.mark.parametrize(("back_to", "code"), [(None, OWN_CODE), ("old", "old code"), ("gone", OWN_CODE)])
def test_a_dry_run_knows_the_coming_release_without_asking(back_to, code):
    task = node("released", check_mode=True, back_to=back_to)
    assert node_tools.code_version(task, PLUGIN_UNIT) == code
    assert not task.runner.called


@pytest.mark.parametrize(
    ("current", "back_to", "intact", "calls", "code"),
    [
        (OWN, None, True, [release.activate], OWN_CODE),
        (OWN, None, False, [release.activate, release.install], OWN_CODE),
        ("old", None, True, [release.install], OWN_CODE),
        (OWN, "old", True, [release.activate], "old code"),
        ("released", "old", False, [release.activate, release.install], OWN_CODE),
    ],
)
def test_a_real_run_goes_by_what_node_tools_did(current, back_to, intact, calls, code, monkeypatch):
    monkeypatch.setattr(node_tools, "_send", lambda task: None)
    task = node(current, intact=intact, back_to=back_to)

    task.state.outcomes["node_tools"] = node_tools.apply(task)

    assert task.runner.called == calls
    assert node_tools.code_version(task, PLUGIN_UNIT) == code
    assert task.state.code_installed == (code == OWN_CODE)


def test_the_image_has_only_what_its_commands_import(tmp_path):
    files = program.image_files()
    assert not [path for path in files if "/packages/" in path or "/driver/" in path]
    (tmp_path / "image.zip").write_bytes(program.archive(files))

    def run(*words):
        argv = [sys.executable, "-m", "gpunode", *words, "--help"]
        return subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True, check=False)

    shutil.unpack_archive(tmp_path / "image.zip", tmp_path)
    assert [run(it).returncode for it in ("serve", "status")] == [0, 0]
    assert "Run it on the node itself" in run("doctor").stderr


def test_a_second_application_in_one_play_sends_nothing(monkeypatch):
    monkeypatch.setattr(node_tools, "_send", lambda task: None)
    task = node(None)
    for _ in range(2):
        task.state.outcomes["node_tools"] = node_tools.apply(task)
    assert task.runner.called == [release.install, release.activate]
