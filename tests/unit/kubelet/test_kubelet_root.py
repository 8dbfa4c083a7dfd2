"""The kubelet's root directory: that of a stopped kubelet, and one that has moved under the plugin."""

import json

import pytest

from ansible_collections.gpunode.k8s.plugins.module_utils.host import processes, systemd
from ansible_collections.gpunode.k8s.plugins.module_utils.kubelet import plugin_status
from ansible_collections.gpunode.k8s.plugins.module_utils.lifecycle.verify import plugin as plugin_link
from ansible_collections.gpunode.k8s.plugins.module_utils.runtime import discovery


@pytest.mark.parametrize(
    ("flags", "root"),
    [
        ("", "/var/lib/kubelet"),
        ("--root-dir=/home/kubelet/", "/home/kubelet"),
        ("--v=2 --root-dir data/../srv/kubelet", "/srv/kubelet"),
    ],
)
def test_it_comes_from_the_units_flags(tmp_path, monkeypatch, flags, root):
    (tmp_path / "kubelet").write_text("#!/bin/sh\necho Kubernetes v1.34.3\n")
    (tmp_path / "kubelet").chmod(0o755)
    (tmp_path / "default").write_text(f'KUBELET_EXTRA_ARGS="{flags}"\r\n')
    shown = (
        "ExecStart={ path=/usr/bin/kubelet ; argv[]=/usr/bin/kubelet $KUBELET_EXTRA_ARGS ; ignore_errors=no\n"
        f"EnvironmentFiles={tmp_path}/default (ignore_errors=yes)\n"
    )
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(processes, "named", lambda _: None)
    monkeypatch.setattr(systemd, "show", lambda *_: shown)
    kubelet = discovery.find_kubelet()
    assert (kubelet.running, kubelet.root) == (False, root)


@pytest.mark.parametrize(
    ("asked", "answered", "reported"),
    [("old", False, True), ("old", True, False), ("new", False, False), ("link", False, False)],
)
def test_verify_names_a_plugin_that_asks_in_an_earlier_root(tmp_path, asked, answered, reported):
    (tmp_path / "link").symlink_to("new")
    socket = f"{tmp_path}/{asked}/pod-resources/kubelet.sock"
    shown = {"version": 1, "running": True, "gpus": [], "held": [], "config": {"error": None}}
    status = plugin_status.parse(json.dumps(shown | {"pods_known": answered, "pod_resources_socket": socket}))

    problems = plugin_link.moved_kubelet(status, f"{tmp_path}/new")

    assert [socket in problem for problem in problems] == [True] * reported
