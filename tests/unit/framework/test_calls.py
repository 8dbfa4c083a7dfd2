"""The typed call: its encoding, the node's side, and the module that carries it."""

import base64
import hashlib
import json
import os
import subprocess
import sys
import zlib
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from unit.tasks import make_task

from ansible_collections.gpunode.k8s.plugins.module_utils.base import files, process
from ansible_collections.gpunode.k8s.plugins.module_utils.base.errors import GpunodeError, ProblemsError
from ansible_collections.gpunode.k8s.plugins.module_utils.base.report import Report
from ansible_collections.gpunode.k8s.plugins.module_utils.gpu.pci import Bus, PciGpu
from ansible_collections.gpunode.k8s.plugins.module_utils.host import unit_files
from ansible_collections.gpunode.k8s.plugins.module_utils.maintenance import holders, lock
from ansible_collections.gpunode.k8s.plugins.module_utils.messages import codec, dispatch
from ansible_collections.gpunode.k8s.plugins.plugin_utils.framework import node_code

ALICE = lock.Run("controller", 7, 1, "alice@bastion")
# A file that is not UTF-8 is read with surrogates.
TEXT = st.text(st.characters() | st.just("\udcff"), max_size=8)
KEYS = st.none() | st.booleans() | st.integers() | TEXT | st.binary(max_size=8) | st.just(Path("/a b"))
VALUES = st.recursive(
    KEYS | st.frozensets(KEYS) | st.just(Bus((PciGpu("0000:01:00.0", 1, None),))),
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(KEYS, inner),
    max_leaves=10,
)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(VALUES)
def test_a_value_arrives_as_it_was_sent(value):
    arrived = codec.decode(codec.encode(value))
    assert (arrived, type(arrived)) == (value, type(value))


def test_an_error_keeps_its_class_and_attributes():
    held, several = codec.decode(
        codec.encode([lock.HeldError(ALICE, "noon"), ProblemsError(["a", "b", "a"])])
    )
    assert (type(held), held.holder) == (lock.HeldError, ALICE)
    assert "since noon" in str(held)
    assert (several.problems, str(several)) == (["a", "b"], "a\nb")


@pytest.mark.parametrize("value", [object(), lambda: 1, subprocess.CompletedProcess([], 0)])
def test_what_cannot_travel_is_refused(value):
    with pytest.raises(TypeError):
        codec.encode(value)


@pytest.mark.parametrize("name", ["base.process:run", "base.files:Path", "host.changes:Changes"])
def test_an_answer_builds_nothing_but_data(name):
    text = base64.b64encode(zlib.compress(json.dumps({name: ["true"]}).encode())).decode()
    with pytest.raises(TypeError):
        codec.decode(text)


def call(function, *args):
    return dispatch.Call(codec.name_of(function), args, {})


def served(*calls):
    return [codec.decode(it) for it in dispatch.serve(codec.encode(dispatch.Request(list(calls))))]


def test_calls_side_by_side_answer_in_order_and_fail_alone(tmp_path):
    (tmp_path / "large").write_text("x" * 10**6 + os.urandom(200_000).hex())
    large, failed, buggy, killed, missing = served(
        call(files.read_text, tmp_path / "large"),
        call(process.run, ["false"]),
        call(files.read_text, 7),
        call(process.run, ["sh", "-c", "kill -9 $PPID"]),
        call(files.read_text, tmp_path / "none"),
    )
    assert large.value == (tmp_path / "large").read_text()
    assert "false" in str(failed.error)
    assert "This is a bug" in str(buggy.error)
    assert "without an answer (status -9)" in str(killed.error)
    assert missing == dispatch.Answer()


def test_dry_runs_side_by_side_do_not_take_each_other_for_users_of_the_gpus(tmp_path):
    sibling, its_tool, job = 2**22 + 1, 2**22 + 2, 2**22 + 3  # Past the kernel's highest PID.
    for pid, parent in ((sibling, os.getpid()), (its_tool, sibling), (job, 1)):
        directory = tmp_path / f"proc/{pid}"
        (directory / "fd").mkdir(parents=True)
        (directory / "fd/3").symlink_to("/dev/nvidia0")
        (directory / "exe").symlink_to("/usr/bin/python3")
        (directory / "stat").write_text(f"{pid} (a) b) S {parent} 0")
    search = dispatch.Call(codec.name_of(holders.find), (None,), {"root": tmp_path})

    together, _ = served(search, call(files.read_text, tmp_path / "none"))
    assert [it.name for it in together.value] == [f"process {job}"]
    assert len(served(search)[0].value) == 3


def test_a_delegate_that_fails_is_asked_about_its_own_python():
    delegated = {"server": {"ansible_python_interpreter": "/its/python"}}
    task = make_task({"ansible_python_interpreter": "/our/python", "ansible_delegated_vars": delegated})
    task.runner.connected_host = "server"
    task.runner.run_module = lambda *_, **__: {"failed": True}
    task.runner.run_command = lambda _: {"rc": 0, "stdout": "Python 3.6.8"}
    with pytest.raises(GpunodeError, match=r"/its/python is Python 3\.6\.8"):
        task.node.read(files.read_text, Path("/none"))


def reloading(changes):
    changes.note("unit", "old", "new")
    changes.warn("Mind it.")
    return changes.check_mode


@pytest.mark.parametrize("check_mode", [False, True])
def test_only_a_real_change_takes_the_lock_and_only_a_change_is_reported(check_mode):
    task = make_task(check_mode=check_mode, stand_ins={unit_files.reload: reloading})
    task.node.read(files.read_text, Path("/none"))
    dry, report = task.node.preview("cdi", unit_files.reload)
    assert (dry, report.changed, task.report) == (True, True, Report())

    assert task.node.change("cdi", unit_files.reload) is check_mode
    assert (task.report.changed, task.report.warnings) == (True, ["Mind it."])
    assert [bool(it.lock_for) for it in task.runner.requests] == [False, False, not check_mode]


def test_a_failed_change_keeps_its_warnings():
    def failing(changes):
        reloading(changes)
        raise GpunodeError("No.")

    task = make_task(stand_ins={unit_files.reload: failing})
    with pytest.raises(GpunodeError, match="No"):
        task.node.change("cdi", unit_files.reload)
    assert task.report == Report(warnings=["Mind it."])


@pytest.fixture
def carry(tmp_path):
    """Run the module as Ansible does, on a node whose releases are under tmp_path."""

    def carry(**more):
        request = codec.encode(dispatch.Request([call(files.read_text, tmp_path / "text")]))
        script = (node_code.COLLECTION / "plugins/modules/node_call.py").read_text()
        script = script.replace("/opt/gpunode/current/lib", str(tmp_path / "lib")).replace(
            "<<INCLUDE_ANSIBLE_MODULE_JSON_ARGS>>",
            json.dumps({"request": request, "digest": node_code.DIGEST, **more}),
        )
        done = subprocess.run(
            [sys.executable, "-S"], input=script, cwd=tmp_path, capture_output=True, text=True, check=True
        )
        result = json.loads(done.stdout)
        return result["installed"], [codec.decode(it).value for it in result.get("answers", ())]

    (tmp_path / "text").write_text("read")
    (tmp_path / "json.py").write_text("raise SystemExit('It imported from the working directory.')")
    return carry


def test_a_bare_node_runs_the_code_from_memory(carry, tmp_path):
    before = set(tmp_path.rglob("*"))
    assert carry() == (False, [])
    assert carry(source=node_code.source()) == (False, ["read"])
    assert set(tmp_path.rglob("*")) == before


@pytest.mark.parametrize("damaged", ["module_utils/base/files.py", "__init__.py"])
def test_the_installed_release_runs_only_while_it_is_whole(carry, tmp_path, damaged):
    installed = tmp_path / "lib/gpunode/module_utils"
    for name, content in node_code.FILES.items():
        (tmp_path / "lib" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "lib" / name).write_bytes(content)
    (installed.parent / "__init__.py").touch()
    listed = {"lib/gpunode/__init__.py": hashlib.sha256().hexdigest()}
    (tmp_path / "release.json").write_text(json.dumps({"version": 1, "files": listed}))
    assert carry() == (True, ["read"])
    assert not list(installed.rglob("*.pyc"))

    (installed.parent / damaged).write_text("(")
    assert carry() == (False, [])
    assert carry(source=node_code.source()) == (False, ["read"])
