"""The steps of a reboot, in site.yml and within an upgrade. The actions that it calls are stand-ins."""

from types import SimpleNamespace
from unittest import mock

import pytest

from ansible_collections.gpunode.k8s.plugins.action import node_reboot
from ansible_collections.gpunode.k8s.plugins.plugin_utils.kube import host
from ansible_collections.gpunode.k8s.plugins.plugin_utils.kube.client.api import Node
from ansible_collections.gpunode.k8s.plugins.plugin_utils.maintenance import turn
from ansible_collections.gpunode.k8s.plugins.plugin_utils.settings import variables

FACTS = {"gpunode": {"kubelet": {"joined": True}, "identity": {"boot_id": "new"}}}
VALUES = variables.check_values({"gpunode_allow_reboot": True}, variables.declared())


class Reboot(node_reboot.ActionModule):
    def __init__(self, cordons, task_vars):
        self.cordons, self.calls = cordons, []
        self._task = SimpleNamespace(check_mode=False)
        self.task_vars = {"inventory_hostname": "a", "ansible_facts": FACTS, **task_vars}

    def values_of(self, names):
        return {}

    def renew_lock(self):
        pass

    def _call(self, name, /, **arguments):
        self.calls.append((name.rpartition(".")[2], arguments))
        return {"cordoned": self.cordons, "problems": [], "ansible_facts": FACTS}


@pytest.fixture
def reboot(monkeypatch, tmp_path):
    cluster = mock.Mock(pods=lambda node: [], node=lambda name: node)
    node = Node("a", "", "new", frozenset(), {}, {}, "True")
    monkeypatch.setattr(turn.constants, "DEFAULT_LOCAL_TMP", str(tmp_path))
    monkeypatch.setattr(host, "locate", lambda *_, **__: (cluster, node))
    monkeypatch.setattr(variables, "of", lambda action: VALUES)

    def reboot(*, cordons, **task_vars):
        action = Reboot(cordons, task_vars)
        action.work({"reason": "It is due.", "then": {}, "advice": ""})
        return action.calls

    return reboot


def test_the_node_is_drained_first_and_locked_again_as_soon_as_it_is_up(reboot):
    calls = reboot(cordons=True)
    assert [name for name, _ in calls] == ["node_drain", "reboot", "node_facts", "node_drain"]
    assert (calls[0][1], calls[2][1].get("lock")) == ({"state": "drained", "reboots": True}, True)


@pytest.mark.parametrize(
    ("cordons", "plan", "last"),
    [
        (True, {}, {"state": "released", "keep_cordon": False}),
        (False, {}, {"state": "released", "keep_cordon": True}),
        (False, {"drains": True}, {"state": "drained"}),
        (True, {"drains": False}, {"state": "released", "keep_cordon": False}),
    ],
)
def test_it_lifts_only_its_own_cordon_and_leaves_an_upgrades_node_drained(reboot, cordons, plan, last):
    assert reboot(cordons=cordons, __upgrade_plan=plan)[-1] == ("node_drain", last)
