"""Where the controller looks for the user's config file."""

import pytest
from unit.device_plugin.hosts import facts_of
from unit.tasks import make_task

from ansible_collections.gpunode.k8s.plugins.module_utils.base.errors import GpunodeError
from ansible_collections.gpunode.k8s.plugins.plugin_utils.components import device_plugin


def test_a_relative_path_is_sought_beside_the_inventory_and_then_where_ansible_looks(tmp_path, monkeypatch):
    files = {
        "inventory/near.yaml": "version: v1\nflgas: {}\n",
        "play/near.yaml": "version: v1\n",
        "play/far.yaml": "version: v2\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path / "play")

    def refusal(name):
        given = {"inventory_dir": str(tmp_path / "inventory"), "device_plugin_config_file": name}
        with pytest.raises(GpunodeError) as raised:
            device_plugin.compose(make_task(given, facts=facts_of()))
        return str(raised.value)

    assert f"{tmp_path}/inventory/near.yaml, line 2: the key 'flgas'" in refusal("near.yaml")
    assert "far.yaml, line 1: version must be v1" in refusal("far.yaml")
    assert "device_plugin_config_file names absent.yaml, which the controller" in refusal("absent.yaml")


def test_a_node_whose_unit_cannot_be_written_is_refused_unless_the_plugin_has_a_pod():
    facts = facts_of("/a:b/kubelet", "/run/k0s/containerd.sock", {"data_dir": "/a:b"})
    with pytest.raises(GpunodeError, match="Use a path with no colon"):
        device_plugin.compose(make_task(facts=facts))
    assert (
        "cdi-cri" in device_plugin.compose(make_task({"device_plugin_mode": "daemonset"}, facts=facts)).text
    )
