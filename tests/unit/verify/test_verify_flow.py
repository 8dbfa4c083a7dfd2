"""One host's verification, from the node's answer to its row, the table and the reports."""

import json
import uuid
from types import SimpleNamespace

import pytest
from unit.tasks import make_task
from unit.verify.verified_node import STATE, inspection

from ansible_collections.gpunode.k8s.plugins.module_utils.base.components import Component
from ansible_collections.gpunode.k8s.plugins.module_utils.base.errors import GpunodeError, ProblemsError
from ansible_collections.gpunode.k8s.plugins.module_utils.host.systemd import UnitStatus
from ansible_collections.gpunode.k8s.plugins.module_utils.lifecycle import upgrade
from ansible_collections.gpunode.k8s.plugins.module_utils.lifecycle.verify import check
from ansible_collections.gpunode.k8s.plugins.module_utils.lifecycle.verify.check import Pending
from ansible_collections.gpunode.k8s.plugins.module_utils.lifecycle.verify.plugin import count_reserved
from ansible_collections.gpunode.k8s.plugins.plugin_utils.kube import host
from ansible_collections.gpunode.k8s.plugins.plugin_utils.kube.client.api import Node
from ansible_collections.gpunode.k8s.plugins.plugin_utils.lifecycle import verify

GPU = "nvidia.com/gpu"
SITE = {"ansible_play_role_names": ["nvidia_driver", "mig", "device_plugin", "verify"]}
OFF = {"nvidia.com/gpu.deploy.device-plugin": "false"}
INTERRUPTED = Pending([], False, None, True)


@pytest.fixture
def cluster(monkeypatch):
    """It has the Node `node`, and counts the readings of it."""
    cluster = SimpleNamespace(server="test", count=1, labels={}, reads=0)

    def node(name):
        cluster.reads += 1
        counts = {GPU: str(cluster.count)}
        status = {
            "capacity": counts,
            "allocatable": counts,
            "conditions": [{"type": "Ready", "status": "True"}],
        }
        return Node.from_json({"metadata": {"name": name, "labels": cluster.labels}, "status": status})

    cluster.node = node
    monkeypatch.setattr(host, "connect", lambda task: cluster)
    monkeypatch.setattr(verify, "backend_for", lambda *_: SimpleNamespace(observe=lambda: STATE))
    return cluster


def task_for(*answers, check_mode=False, **variables):
    """The node gives these answers in turn."""
    left = list(answers)
    stand_ins = {
        check.examine: lambda *_, **__: (left.pop(0), "the runtime's reading"),
        count_reserved: lambda: ("", {}),
        upgrade.end: lambda changes: None,
    }
    given = {"verify_timeout": 0, "gpunode_node_name": "node", "ansible_play_hosts_all": ["node", "away"]}
    task = make_task({**given, **variables}, check_mode=check_mode, stand_ins=stand_ins)
    task.runner.play_id = str(uuid.uuid4())
    return task


def test_a_healthy_host_costs_one_trip_and_one_reading_of_its_node(cluster):
    task = task_for(inspection(labels={}), verify_assertions=["gpus[0].name == 'H100' && kubelet.running"])
    row = verify.check(task)
    assert (row.verdict, row.advertised) == ("ok", f"{GPU} 1/1")
    assert {"link": "assertions", "state": "ok", "problems": []} in row.chain
    assert (len(task.runner.requests), cluster.reads) == (1, 1)


def test_a_wrong_capacity_fails_but_not_a_dry_run_of_site_yml(cluster):
    cluster.count = 2
    with pytest.raises(ProblemsError, match="capacity 2 and allocatable 2; expected 1"):
        verify.require(task_for(inspection()))
    row = verify.check(task_for(inspection(), check_mode=True, **SITE))
    assert (row.verdict, row.failed, row.first_broken) == ("not ready (dry run)", False, "capacity")


def test_the_capacity_does_not_count_where_the_label_has_turned_the_plugin_off(cluster):
    cluster.count, cluster.labels = 0, OFF
    row = verify.check(task_for(inspection(plugin_running=False)))
    assert (row.verdict, row.advertised) == ("ok, but its label turns our plugin off", None)


def test_a_gpu_that_changes_over_meanwhile_is_looked_at_again(cluster):
    cluster.count = 4
    shared = inspection(resources={GPU: {"capacity": 4, "allocatable": 4}})
    assert verify.check(task_for(inspection(waiting=True), shared)).verdict == "ok"


def test_missing_credentials_fail_the_capacity(cluster, monkeypatch):
    def refuse(task):
        raise GpunodeError("No kubeconfig.")

    monkeypatch.setattr(host, "connect", refuse)
    row = verify.check(task_for(inspection()))
    assert (row.problems, row.first_broken) == (["No kubeconfig."], "capacity")


@pytest.mark.parametrize(("play", "count", "given_back"), [(SITE, 1, True), (SITE, 2, False), ({}, 1, False)])
def test_only_a_passing_site_yml_ends_an_interrupted_upgrade(cluster, monkeypatch, play, count, given_back):
    cluster.count, released = count, []
    monkeypatch.setattr(verify.drain, "release", released.append)
    task = task_for(inspection(pending=INTERRUPTED), **play)
    assert verify.check(task).failed != given_back
    assert (bool(released), upgrade.end in task.runner.called) == (given_back, given_back)


def test_earlier_reports_are_replaced_before_the_node_is_asked(cluster, tmp_path):
    def verdicts():
        return [it["verdict"] for it in json.loads((tmp_path / "verify.json").read_text())["nodes"]]

    task = task_for(inspection(), verify_report_dir=str(tmp_path))
    verify.check(task)
    assert verdicts() == ["not checked", "not checked"]
    verify.reports.show(task)
    assert verdicts() == ["ok", "not checked"]


def test_a_new_component_is_checked_by_its_units(monkeypatch):
    component = Component("mps", "MPS daemon", ("gpunode-mps.service",), link="mps")
    monkeypatch.setattr(check.chain, "OTHER_COMPONENTS", [component])
    monkeypatch.setattr(check.systemd, "status", lambda unit: UnitStatus(True, "failed", "enabled"))
    found = inspection()
    check._other_daemons(found)
    ((problem, link),) = found.problems.items()
    assert (problem.partition(":")[0], link) == ("The MPS daemon is not running", "mps")
