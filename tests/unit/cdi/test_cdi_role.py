"""The role cdi: its trial, and what stands in the way of retiring the specs."""

import hashlib
from collections import defaultdict
from types import SimpleNamespace

import pytest
from unit.tasks import make_task

from ansible_collections.gpunode.k8s.plugins.module_utils.base import paths
from ansible_collections.gpunode.k8s.plugins.module_utils.base.errors import GpunodeError
from ansible_collections.gpunode.k8s.plugins.module_utils.cdi import install
from ansible_collections.gpunode.k8s.plugins.module_utils.host import systemd, unit_files
from ansible_collections.gpunode.k8s.plugins.module_utils.host.changes import Changes
from ansible_collections.gpunode.k8s.plugins.module_utils.kubelet import plugin_status
from ansible_collections.gpunode.k8s.plugins.plugin_utils.components import cdi

LEGACY = "flags: {plugin: {deviceListStrategy: volume-mounts}}\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_only_a_plugin_that_runs_with_a_legacy_config_has_no_objection(encoding, tmp_path, monkeypatch):
    path = tmp_path / "device-plugin.yaml"
    running = plugin_status.Status(running=True, config_sha256=hashlib.sha256(LEGACY.encode()).hexdigest())
    monkeypatch.setattr(paths, "PLUGIN_CONFIG", path)
    monkeypatch.setattr(plugin_status, "read", lambda: running)

    path.write_text(LEGACY, encoding)
    assert install.plugin_objection() is None
    path.write_text(LEGACY + "version: v1\n", encoding)
    assert "does not run with" in install.plugin_objection()
    path.write_text(LEGACY.replace("volume-mounts", "cdi-cri"), encoding)
    assert "has a CDI strategy" in install.plugin_objection()


def test_a_trial_gets_to_the_units_where_the_specs_cannot_be_written_yet(node, tmp_path, monkeypatch):
    def no_gpu(*arguments, **options):
        raise GpunodeError("NVML reports no usable GPU.")

    units = []
    monkeypatch.setattr(install, "generate", no_gpu)
    monkeypatch.setattr(systemd, "statuses", lambda *names: dict.fromkeys(names))
    monkeypatch.setattr(unit_files, "ensure_unit", lambda changes, unit, *rest, **options: units.append(unit))
    setup = install.CdiSetup(True, "auto", defaultdict(str), "drop-in", "1")
    changes = Changes("cdi", True, tmp_path / "state.json")

    with pytest.raises(GpunodeError, match="no usable GPU"):
        install.ensure(changes, setup)
    install.ensure(changes, setup, is_trial=True)

    assert len(units) == 4
    assert changes.report.changed
    assert changes.report.reloads_systemd


@pytest.mark.parametrize(
    ("metadata", "warning"),
    [
        ({"uid": "other"}, None),
        ({"uid": "given"}, "These pods need them to restart a container: ml/train."),
        ({"uid": "mirror", "annotations": {"kubernetes.io/config.mirror": "given"}}, "ml/train"),
        (None, "It is unknown whether the pods that were given CDI devices have ended. No answer."),
    ],
)
def test_the_specs_go_only_once_their_pods_have_ended(metadata, warning, monkeypatch):
    def pods(name):
        if metadata is None:
            raise GpunodeError("No answer.")
        return [{"metadata": {"namespace": "ml", "name": "train", **metadata}}]

    def retire(changes, ended):
        if "given" not in ended:
            return install.SpecsKept("", frozenset({"given"}))
        return changes.did("removed")

    found = SimpleNamespace(pods=pods), SimpleNamespace(name="node")
    monkeypatch.setattr(cdi.host, "locate", lambda task, patience: found)
    task = make_task(stand_ins={install.retire: retire})

    cdi.retire(task)

    assert task.report.changed == (warning is None)
    assert [warning in it for it in task.report.warnings] == ([True] if warning else [])
