"""How several hosts share the plugin's DaemonSets, on a private API server."""

import pytest
from bench.fleet import machines
from bench.fleet.plays import NODES, register
from bench.fleet.server import USER, running
from unit.tasks import make_task

from ansible_collections.gpunode.k8s.plugins.module_utils.device_plugin import install, pod
from ansible_collections.gpunode.k8s.plugins.module_utils.kubelet.plugin_pod import KEY_LABEL
from ansible_collections.gpunode.k8s.plugins.plugin_utils.components import device_plugin
from ansible_collections.gpunode.k8s.plugins.plugin_utils.components.device_plugin import rollout
from ansible_collections.gpunode.k8s.plugins.plugin_utils.components.device_plugin.objects import MAIN
from ansible_collections.gpunode.k8s.plugins.plugin_utils.components.device_plugin.variant import Variant
from ansible_collections.gpunode.k8s.plugins.plugin_utils.maintenance.plugin_pod import DEPLOY_LABEL

OLD, NEW, OTHER = (Variant("version: v1\n", f"gpunode.invalid/gpunode:{tag}") for tag in (1, 2, 3))
ON_NODE = {pod.require_fit: lambda: None, install.make_way_for_pod: lambda _: False}


@pytest.fixture
def server(tmp_path):
    rights = {
        "subjects": [{"kind": "User", "name": USER}],
        "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
    }
    with running(tmp_path) as server:
        bindings = "/apis/rbac.authorization.k8s.io/v1/namespaces/kube-system/rolebindings"
        server.call("POST", bindings, {"metadata": {"name": USER}, **rights})
        yield server


@pytest.mark.slow
def test_daemon_sets_follow_their_nodes_and_settled_hosts_list_no_nodes(server):
    hosts = register(server, 3)
    for host in hosts:
        # There is no kubelet, so no pod may be waited for.
        server.call("PATCH", f"{NODES}/{host}", {"metadata": {"labels": {DEPLOY_LABEL: "false"}}})

    def task_of(host, variant):
        given = {"gpunode_kubeconfig": str(server.kubeconfig), "ansible_play_batch": hosts}
        task = make_task({**given, "device_plugin_mode": "daemonset"}, stand_ins=ON_NODE, host=host)
        plan = rollout.PodPlan("server", machines.node_name(host), variant, None)
        task.state.outcomes[rollout.ROLE] = rollout.PluginState(variant.config, pod=plan)
        task.state.save(host)
        return task

    def apply(*variants):
        tasks = [task_of(host, variant) for host, variant in zip(hosts, variants, strict=True)]
        for step in (device_plugin.start_pod, device_plugin.settle_pod):
            for task in tasks:
                step(task)
        counted = server.requests()
        sets = server.call("GET", "/apis/apps/v1/daemonsets")["items"]
        keys = [it["metadata"]["labels"][KEY_LABEL] for it in server.call("GET", NODES)["items"]]
        assert {it["metadata"]["labels"][KEY_LABEL] for it in sets} == set(keys)
        return keys, counted["list nodes"]

    assert apply(OLD, OLD, NEW)[0] == [MAIN, MAIN, NEW.digest]
    assert apply(NEW, NEW, NEW)[0] == [MAIN] * 3
    assert apply(NEW, NEW, NEW) == ([MAIN] * 3, 0)
    # The first host has to leave the main set, which the last then gives that very variant.
    assert apply(OLD, OTHER, OLD)[0] == [MAIN, OTHER.digest, MAIN]
