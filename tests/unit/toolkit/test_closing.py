"""A migrated node closes its toolkit by itself, and not before the last container that needs it has gone."""

import base64
import json
import socket
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import pytest

from ansible_collections.gpunode.k8s.plugins.module_utils.cri import wire
from ansible_collections.gpunode.k8s.plugins.module_utils.cri.containers import Container
from gpunode.commands import toolkit
from gpunode.module_utils.base.errors import GpunodeError
from gpunode.module_utils.toolkit import closing, settings
from gpunode.module_utils.toolkit.closing import Dependents

OPEN, CLOSED = "# Mine.\n", f"# Mine.\n{settings.VARIABLE_KEY} = false\n"
JOB, NOBODY, DOUBT = Dependents({"ml/train/main": "uid-1"}), Dependents(), Dependents(doubt="No answer.")


@pytest.fixture
def node(tmp_path, monkeypatch):
    file, config = tmp_path / "closing.json", tmp_path / "config.toml"
    file.write_text(closing.Closing("socket", OPEN, CLOSED, JOB).text)
    config.write_text(OPEN)
    for name in ("review", "close"):
        monkeypatch.setattr(closing, name, partial(getattr(closing, name), path=file, config=config))
    monkeypatch.setattr(toolkit, "_PAUSE_SECONDS", 0)
    return SimpleNamespace(file=file, config=config)


def test_it_closes_after_two_sure_looks_that_find_nobody(node, monkeypatch):
    looks, remembered = [JOB, JOB, DOUBT, DOUBT, NOBODY, JOB, NOBODY, NOBODY], []

    def find(socket, earlier):
        assert node.config.read_text() == OPEN
        remembered.append(bool(earlier))
        return looks.pop(0)

    monkeypatch.setattr(closing, "find", find)
    toolkit.run(None)
    assert (looks, node.config.read_text(), node.file.exists()) == ([], CLOSED, False)
    assert all(remembered[:5])


def test_a_workload_keeps_it_open(node, monkeypatch):
    held = replace(closing.read(node.file), needed_by=Dependents(workloads=["CronJob ml/train"]))
    node.file.write_text(held.text)
    monkeypatch.setattr(closing, "find", lambda socket, earlier: NOBODY)
    assert closing.review().needed_by.names == ["CronJob ml/train"]


def test_a_later_edit_is_never_overwritten(node):
    node.config.write_text("# Mine, and more.\n")
    with pytest.raises(GpunodeError, match=r"has changed since .* Run site\.yml"):
        toolkit.run(None)
    assert node.config.read_text() == "# Mine, and more.\n"


def test_a_toolkit_that_was_closed_meanwhile_ends_the_wait(node):
    node.config.write_text(CLOSED)
    toolkit.run(None)
    assert not node.file.exists()


def test_the_kubelets_books_show_who_was_given_only_the_variable(tmp_path):
    def entry(uid, value, more=b""):
        pair = wire.encode(1, b"NVIDIA_VISIBLE_DEVICES") + wire.encode(2, value)
        answer = base64.b64encode(wire.encode(1, pair) + more).decode()
        return {"PodUID": uid, "ContainerName": "main", "AllocResp": answer}

    mount = wire.encode(2, wire.encode(1, b"/var/run/nvidia-container-devices/GPU-2"))
    entries = [
        entry("uid-1", b"GPU-1"),
        entry("uid-2", b"/var/run/nvidia-container-devices", mount),
        entry("uid-3", b"GPU-3", wire.encode(5, wire.encode(1, b"k8s.device-plugin.nvidia.com/gpu=GPU-3"))),
    ]
    (tmp_path / "books").write_text(json.dumps({"Data": {"PodDeviceEntries": entries}}))
    (tmp_path / "ml_train_uid-1").mkdir()
    assert dict(closing.allocated(tmp_path / "books", tmp_path)) == JOB.containers


def test_a_container_between_two_starts_counts_until_its_pod_has_ended(tmp_path):
    for folder in (
        "plugins",
        "pods/rebooted/volumes/token/a",
        "pods/ended/volumes/token",
        "cg/kubepods/podcrashing",
    ):
        (tmp_path / folder).mkdir(parents=True)
    known = {name: name for name in ("crashing", "rebooted", "ended", "deleted")}
    waiting = partial(closing.waiting_users, kubelet_socket=tmp_path / "plugins/k", cgroups=tmp_path / "cg")
    assert list(waiting([], known)) == ["crashing", "rebooted", "ended"]
    with socket.socket(socket.AF_UNIX) as kubelet:
        kubelet.bind(str(tmp_path / "plugins/k"))
        kubelet.listen()
        assert list(waiting([], known)) == ["crashing", "rebooted"]
        assert list(waiting([Container("crashing", 1, {})], known)) == ["rebooted"]
