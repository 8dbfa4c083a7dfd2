"""Verify does not say `ok` while the plugin could be wrong about health."""

from ansible_collections.gpunode.k8s.plugins.module_utils.host.systemd import UnitStatus
from ansible_collections.gpunode.k8s.plugins.module_utils.lifecycle.verify.plugin import blind_spots
from gpunode.health.store import Store

RUNNING = UnitStatus(True, "active", "enabled")


def test_a_sound_node_has_none(tmp_path):
    assert blind_spots(RUNNING, tmp_path) == {}
    assert blind_spots(UnitStatus(False, "inactive", ""), tmp_path) == {}


def test_a_stopped_watch_is_named(tmp_path):
    (problem,) = blind_spots(UnitStatus(True, "failed", "enabled"), tmp_path)
    assert "gpunode-devices.service is failed" in problem


def test_an_empty_record_of_faults_is_named_until_it_is_deleted(tmp_path):
    (tmp_path / "health.json").touch()
    store = Store(tmp_path)
    store._unusable = True
    store._set_aside()
    (problem,) = blind_spots(RUNNING, tmp_path)
    (kept,) = tmp_path.iterdir()
    assert str(kept) in problem
    kept.unlink()
    assert blind_spots(RUNNING, tmp_path) == {}
