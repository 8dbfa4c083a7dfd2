"""Whether the device plugin still stands in the way of retiring the CDI specs."""

import hashlib

import pytest

from ansible_collections.gpunode.k8s.plugins.module_utils.base import paths
from ansible_collections.gpunode.k8s.plugins.module_utils.cdi import users
from ansible_collections.gpunode.k8s.plugins.module_utils.kubelet import plugin_status

LEGACY = "flags: {plugin: {deviceListStrategy: volume-mounts}}\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_only_a_plugin_that_runs_with_a_legacy_config_has_no_objection(encoding, tmp_path, monkeypatch):
    path = tmp_path / "device-plugin.yaml"
    running = plugin_status.Status(running=True, config_sha256=hashlib.sha256(LEGACY.encode()).hexdigest())
    monkeypatch.setattr(paths, "PLUGIN_CONFIG", path)
    monkeypatch.setattr(plugin_status, "read", lambda: running)

    path.write_text(LEGACY, encoding)
    assert users.plugin_objection() is None
    path.write_text(LEGACY + "version: v1\n", encoding)
    assert "does not run with" in users.plugin_objection()
    path.write_text(LEGACY.replace("volume-mounts", "cdi-cri"), encoding)
    assert "has a CDI strategy" in users.plugin_objection()
