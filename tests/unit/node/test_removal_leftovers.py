"""The last step of an uninstall."""

from types import SimpleNamespace

from ansible_collections.gpunode.k8s.plugins.module_utils.lifecycle import uninstall


def test_the_remembered_gpus_go_although_no_role_recorded_their_directory(tmp_path, monkeypatch):
    home = tmp_path / "gpunode"
    (home / "plugin").mkdir(parents=True)
    (home / "plugin/gpus.json").write_text("{}")
    monkeypatch.setattr(uninstall.paths, "PLUGIN_STATE", home / "plugin")
    monkeypatch.setattr(uninstall.paths, "STATE_FILE", home / "state.json")
    monkeypatch.setattr(uninstall.upgrade, "FILE", home / "upgrade.json")
    monkeypatch.setattr(uninstall, "_CACHE", tmp_path / "cache")
    monkeypatch.setattr(uninstall.untried, "forget", lambda: None)

    uninstall.forget(SimpleNamespace(check_mode=True), with_driver=True)
    assert (home / "plugin/gpus.json").exists()

    uninstall.forget(SimpleNamespace(check_mode=False), with_driver=True)
    assert not home.exists()
