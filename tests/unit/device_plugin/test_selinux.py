"""The boolean and the labels, over a directory that stands for selinuxfs and stand-ins for its tools."""

import os

import pytest

from ansible_collections.gpunode.k8s.plugins.module_utils.base import files
from ansible_collections.gpunode.k8s.plugins.module_utils.base.errors import GpunodeError
from ansible_collections.gpunode.k8s.plugins.module_utils.cdi import device_nodes
from ansible_collections.gpunode.k8s.plugins.module_utils.device_plugin import selinux
from ansible_collections.gpunode.k8s.plugins.module_utils.host.changes import Changes


class Node:
    def __init__(self, root):
        self.root, self.boolean = root, root / "sys/fs/selinux/booleans/container_use_xserver_devices"
        self.log = root / "calls"
        self.log.touch()
        self.program("restorecon")
        self.program("setsebool", f'case $3 in on) echo 1 1;; off) echo 0 0;; esac > "{self.boolean}"')

    def program(self, name, script=""):
        text = f'#!/bin/sh\necho {name} "$@" >> "{self.log}"\n{script}\n'
        files.write_atomically(self.root / "bin" / name, text, mode=0o755)

    def enable(self, value=None):
        files.write_atomically(self.root / "sys/fs/selinux/enforce", "1")
        if value:
            files.write_atomically(self.boolean, value)

    def apply(self, step, check_mode=False):
        changes = Changes("device_plugin", check_mode, self.root / "state.json")
        step(changes, self.root)
        changes.undo_writes()
        return changes.pending

    @property
    def calls(self):
        return self.log.read_text().splitlines()


@pytest.fixture
def host(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    monkeypatch.setattr(selinux, "RECORD", tmp_path / "selinux.json")
    return Node(tmp_path)


def test_the_boolean_is_turned_on_once_and_taken_back(host):
    host.enable("0 0")
    assert host.apply(selinux.allow_gpus, check_mode=True)
    assert not host.calls
    assert [host.apply(selinux.allow_gpus) for _ in range(2)] == [True, False]
    assert [host.apply(selinux.restore) for _ in range(2)] == [True, False]
    assert host.calls == [f"setsebool -P container_use_xserver_devices {value}" for value in ("on", "off")]
    assert not selinux.RECORD.exists()


@pytest.mark.parametrize("value", ["1 1", None], ids=["the admin's", "not in the policy"])
def test_a_boolean_that_we_did_not_turn_on_is_left_alone(host, value):
    host.enable(value)
    assert not host.apply(selinux.allow_gpus)
    assert not host.apply(selinux.restore)
    assert not host.calls


def test_the_record_comes_before_the_change(host):
    host.enable("0 0")
    host.program("setsebool", f'echo 1 1 > "{host.boolean}"; exit 1')
    with pytest.raises(GpunodeError, match="setsebool"):
        host.apply(selinux.allow_gpus)
    host.program("setsebool")
    assert host.apply(selinux.restore)
    assert host.calls[-1].endswith(" off")


def test_device_nodes_are_labelled_under_their_final_names(host, monkeypatch):
    monkeypatch.setattr(device_nodes, "_make", lambda path, *_: files.write_atomically(path, ""))
    nodes = [device_nodes.DeviceNode("/dev/nvidia-uvm-tools", 510, 1)]
    device_nodes.repair(nodes, host.root, dry_run=False)
    host.enable()
    device_nodes.repair(nodes, host.root, dry_run=True)
    assert not host.calls
    device_nodes.repair(nodes, host.root, dry_run=False)
    assert host.calls == [f"restorecon -R -i {host.root}/dev/nvidia-uvm-tools"]


def test_a_replaced_file_keeps_its_label(tmp_path, monkeypatch):
    # Any user may set this attribute, and no policy is needed for it.
    monkeypatch.setattr(files, "_SELINUX_LABEL", "user.label")
    path = tmp_path / "config.toml"
    path.touch()
    os.setxattr(path, "user.label", b"container_config_t")
    files.write_atomically(path, "new")
    assert (path.read_text(), os.getxattr(path, "user.label")) == ("new", b"container_config_t")
