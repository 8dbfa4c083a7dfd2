"""The controller's side of the roles device_plugin, nri_plugin and node_labels."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
from unit.device_plugin.hosts import facts_of
from unit.tasks import make_task

from ansible_collections.gpunode.k8s.plugins.module_utils.base.errors import GpunodeError
from ansible_collections.gpunode.k8s.plugins.module_utils.base.paths import MissingPrerequisiteError
from ansible_collections.gpunode.k8s.plugins.module_utils.device_plugin import install
from ansible_collections.gpunode.k8s.plugins.module_utils.gpu.pci import Bus
from ansible_collections.gpunode.k8s.plugins.module_utils.labels import install as labels
from ansible_collections.gpunode.k8s.plugins.module_utils.labels.devices import PRESENT
from ansible_collections.gpunode.k8s.plugins.module_utils.nri import install as nri
from ansible_collections.gpunode.k8s.plugins.plugin_utils.components import (
    container_runtime,
    device_plugin,
    node_labels,
    node_tools,
    nri_plugin,
)
from ansible_collections.gpunode.k8s.plugins.plugin_utils.components.device_plugin import rollout
from ansible_collections.gpunode.k8s.plugins.plugin_utils.components.device_plugin.variant import Variant
from ansible_collections.gpunode.k8s.plugins.plugin_utils.framework.host_state import Operation
from ansible_collections.gpunode.k8s.plugins.plugin_utils.kube import host
from ansible_collections.gpunode.k8s.plugins.plugin_utils.kube.client.api import Node, UnavailableError
from ansible_collections.gpunode.k8s.plugins.plugin_utils.lifecycle import roles
from ansible_collections.gpunode.k8s.plugins.plugin_utils.maintenance.plugin_pod import DEPLOY_LABEL

RUNTIME = SimpleNamespace(nri=True, nri_socket="/var/run/nri/nri.sock", spec_dirs=["/etc/cdi"])
NRI = {"gpunode_nri_enabled": True}


def converged(changes, spec, route):
    return install.Installed(spec.deploy is not False, False)


def refusing(error):
    def refuse(*_):
        raise error

    return refuse


@pytest.fixture(autouse=True)
def cluster(monkeypatch):
    """It has one Node, and keeps the patches that it is sent."""
    found = SimpleNamespace(labels={}, patches=[], error=None)
    found.patch = lambda node, patch, dry_run: found.patches.append(patch)

    def find_node(*_):
        if found.error:
            raise found.error
        return Node.from_json({"metadata": {"name": "node", "labels": found.labels, "resourceVersion": "1"}})

    monkeypatch.setattr(host, "connect", lambda _: found)
    monkeypatch.setattr(host, "find_node", find_node)
    monkeypatch.setattr(node_tools, "code_version", lambda *_: "1")
    return found


def task_of(variables=None, stand_ins=None, check_mode=False, **facts):
    usual = {install.try_out: converged, install.apply: converged}
    facts = facts_of(joined=True, **facts)
    return make_task(variables, facts=facts, stand_ins={**usual, **(stand_ins or {})}, check_mode=check_mode)


def tried(task, role):
    roles.try_out(task, [role], {})
    return task.state.trials[role]


def test_a_converged_plugin_costs_one_call():
    task = task_of()
    assert tried(task, "device_plugin").converged
    assert task.runner.called == [install.try_out]
    _, route = task.runner.requests[0].calls[0].args
    assert route.containerd_socket == "/run/containerd/containerd.sock"


def test_preflight_refuses_a_bad_config_and_leaves_the_nodes_refusal_to_the_role():
    assert "flgas" in tried(task_of({"device_plugin_config": {"flgas": {}}}), "device_plugin").problems[0]
    trial = tried(task_of(stand_ins={install.try_out: refusing(GpunodeError("No."))}), "device_plugin")
    assert (trial.problems, trial.converged) == ([], False)


def test_a_trial_tells_of_the_units_also_where_the_runtime_cannot_be_read(monkeypatch):
    monkeypatch.setattr(container_runtime, "observe", refusing(GpunodeError("Not yet.")))
    task = task_of({"device_plugin_device_list_strategy": "volume-mounts"})
    trial = tried(task, "device_plugin")
    assert (trial.problems, trial.converged, task.runner.called) == ([], False, [install.try_out])


def test_a_plugin_that_its_label_keeps_off_is_reported_in_every_run(cluster, capsys):
    cluster.labels[DEPLOY_LABEL] = "False"
    task = task_of()
    assert not tried(task, "device_plugin").converged
    assert capsys.readouterr().out == ""
    device_plugin.apply(task)
    assert f"stays off on node: the node has the label {DEPLOY_LABEL}=false" in capsys.readouterr().out


def test_a_cluster_that_is_away_leaves_the_plugin_as_it_is(cluster):
    cluster.error, task = UnavailableError("Away."), task_of()
    assert not tried(task, "device_plugin").converged
    device_plugin.apply(task)
    assert task.runner.requests[-1].calls[0].args[0].deploy is None
    assert "Cannot read the label" in task.report.warnings[0]


def test_the_kubelets_own_unit_and_root_are_in_the_unit_that_it_waits_for():
    kubelet = replace(facts_of("/srv/5% $k").kubelet, unit="mine.service")
    task = task_of(kubelet=kubelet)
    device_plugin.apply(task)
    unit = task.runner.requests[0].calls[0].args[0].ready_unit
    assert "Before=kubelet.service\nBefore=mine.service\n" in unit
    assert "--kubelet-root='/srv/5%% $$k'\n" in unit


@pytest.fixture
def moves(monkeypatch):
    """The steps that a host takes towards its DaemonSet."""
    steps, plan = [], rollout.PodPlan("server", "node", Variant("version: v1\n", "image"), None)
    mover = SimpleNamespace(
        start=lambda *_, **__: steps.append("start"),
        move_to_main=lambda _: steps.append("main"),
        remove=lambda: steps.append("remove"),
    )
    monkeypatch.setattr(rollout, "plan", lambda *_: plan)
    monkeypatch.setattr(rollout, "Rollout", lambda _: mover)
    return steps


IN_POD = {"device_plugin_mode": "daemonset", "ansible_play_batch": ["node", "other"]}


def test_the_pod_starts_in_later_tasks_also_if_the_first_had_nothing_to_do(moves):
    task = task_of(IN_POD)
    assert tried(task, "device_plugin").converged
    roles.apply(task, "device_plugin")
    assert (moves, task.runner.called) == ([], [install.try_out])
    device_plugin.start_pod(task)
    device_plugin.settle_pod(task)
    assert moves == ["start", "main"]


def test_an_upgrade_has_the_pod_when_the_role_ends(moves):
    task = task_of(IN_POD)
    task.state.operation = Operation("upgrade")
    roles.apply(task, "device_plugin")
    assert moves == ["start", "main"]


def test_a_pod_is_removed_for_systemd_and_from_a_host_without_gpus(moves):
    task = task_of(plugin_in_pod=True)
    assert (tried(task, "device_plugin").converged, moves) == (False, [])
    roles.apply(task, "device_plugin")
    roles.apply(task_of(plugin_in_pod=True, bus=Bus(()), expected_gpus=0), "device_plugin")
    assert moves == ["remove", "remove"]


def test_nri_costs_no_call_while_it_is_off_and_is_removed_once():
    task = task_of()
    assert (tried(task, "nri_plugin").converged, task.runner.called) == (True, [])
    task = task_of(stand_ins={nri.remove: lambda _: None}, nri_installed=True)
    nri_plugin.apply(task)
    assert task.runner.called == [nri.remove]


@pytest.mark.parametrize(("on", "connected"), [(True, True), (True, False), (False, True)])
def test_nri_is_converged_only_if_it_is_on_and_connected(monkeypatch, on, connected):
    monkeypatch.setattr(
        container_runtime, "observe", lambda _: SimpleNamespace(**{**vars(RUNTIME), "nri": on})
    )
    task = task_of(NRI, {nri.ensure: lambda *_: connected})
    trial = tried(task, "nri_plugin")
    assert (trial.converged, trial.problems) == (on and connected, [])
    unit, _, flags, _ = task.runner.requests[0].calls[0].args
    assert "Before=containerd.service\nBefore=crio.service\n" in unit
    assert flags[1:] == ["--cdi-spec-dir=/etc/cdi", "--nri-namespace=kube-system"]
    if not on:
        with pytest.raises(GpunodeError, match="NRI is off in the container runtime"):
            nri_plugin.apply(task)


def published(changes, has_gpus, config, directory, without):
    if directory:
        changes.note(str(directory), "", "labels")
    return labels.Published({PRESENT: "true"})


def test_a_trial_sends_no_patch_and_the_role_one(cluster):
    task = task_of(stand_ins={labels.publish: published})
    assert (tried(task, "node_labels").report.changed, cluster.patches) == (True, [])
    node_labels.apply(task)
    assert [it["metadata"]["labels"] for it in cluster.patches] == [{PRESENT: "true"}]
    assert all(call.check_mode for request in task.runner.requests for call in request.calls)


def test_the_file_for_nfd_is_written_only_after_the_cluster_has_taken_the_patch(cluster):
    variables = {"node_labels_method": "nfd", "node_labels_taint": "gpu:NoSchedule"}
    task, cluster.patch = task_of(variables, {labels.publish: published}), lambda *_, **__: 1 / 0
    with pytest.raises(ZeroDivisionError):
        node_labels.apply(task)
    cluster.patch = lambda *_, **__: None
    node_labels.apply(task)
    assert [it.calls[0].check_mode for it in task.runner.requests] == [True, True, False]


def test_labels_without_a_driver_fail_only_a_real_run(cluster):
    lacking = {labels.publish: refusing(MissingPrerequisiteError("No driver."))}
    task = task_of(stand_ins=lacking, check_mode=True)
    node_labels.apply(task)
    assert f"{PRESENT}=true" in task.report.diff[0]["after"]
    with pytest.raises(MissingPrerequisiteError):
        node_labels.apply(task_of(stand_ins=lacking))


def test_labels_are_not_converged_while_the_cluster_is_away(cluster):
    cluster.error = UnavailableError("Away.")
    trial = tried(task_of(), "node_labels")
    assert (trial.problems, trial.converged) == ([], False)
