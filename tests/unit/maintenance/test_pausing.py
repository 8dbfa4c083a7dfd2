"""When the plugin's pod returns to a node after its driver or MIG layout was worked on."""

from contextlib import nullcontext
from types import SimpleNamespace

import pytest
from ansible.errors import AnsibleConnectionFailure
from unit.tasks import make_task

from ansible_collections.gpunode.k8s.plugins.module_utils.base.errors import GpunodeError
from ansible_collections.gpunode.k8s.plugins.module_utils.kubelet.plugin_pod import KEY_LABEL
from ansible_collections.gpunode.k8s.plugins.plugin_utils.maintenance import plugin_pod


@pytest.fixture
def labels(monkeypatch):
    labels = {KEY_LABEL: "main"}
    cluster = SimpleNamespace(
        items=lambda *_, **__: [],
        merge=lambda _, __, patch, dry_run: labels.update(patch["metadata"]["labels"]),
    )
    node = SimpleNamespace(name="n", labels=labels)
    monkeypatch.setattr(plugin_pod.host, "locate", lambda task: (cluster, node))
    return labels


@pytest.mark.parametrize(
    ("error", "label"),
    [(None, "main"), (GpunodeError("It broke."), "main"), (AnsibleConnectionFailure("Lost."), "paused.main")],
)
def test_the_pod_returns_unless_the_node_may_still_be_at_work(labels, error, label):
    with pytest.raises(type(error)) if error else nullcontext(), plugin_pod.paused(make_task(), in_pod=True):
        assert labels[KEY_LABEL] == "paused.main"
        if error:
            raise error
    assert labels[KEY_LABEL] == label


def test_a_cluster_that_is_away_does_not_hide_why_the_change_failed(labels, monkeypatch):
    def away(task):
        raise GpunodeError("No API server.")

    def reboot():
        monkeypatch.setattr(plugin_pod.host, "locate", away)
        raise GpunodeError("The server did not come back.")

    task = make_task()
    with pytest.raises(GpunodeError, match="did not come back"), plugin_pod.paused(task, in_pod=True):
        reboot()
    assert "No API server." in task.report.warnings[0]
