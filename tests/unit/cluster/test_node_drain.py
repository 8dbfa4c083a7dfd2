"""A drain ends only once the node agrees with the cluster that the pods are gone."""

from types import SimpleNamespace

from ansible_collections.gpunode.k8s.plugins.action import node_drain
from ansible_collections.gpunode.k8s.plugins.plugin_utils.kube import drain, waiting


class Action(node_drain.ActionModule):
    def __init__(self, answers):
        self.answers, self.task_vars, self._task = answers, {}, SimpleNamespace(check_mode=False)

    def on_node(self, module, **arguments):
        return {"pods": self.answers.pop(0)}


def test_it_waits_for_the_kubelet_to_let_go_of_the_evicted_pods_alone(monkeypatch):
    monkeypatch.setattr(waiting.time, "sleep", lambda seconds: None)
    action = Action([["a/job", "a/other"], ["a/job", "a/other"], ["a/other"], []])
    action._run(SimpleNamespace(run=lambda **_: drain.Outcome(["a/job"], True)))
    assert action.answers == [[]]
