"""What plays over many hosts ask of a real API server, a private one, by its audit log."""

import json
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from bench.fleet import machines
from bench.fleet.plays import NODES, play, register, site
from bench.fleet.server import running

from ansible_collections.gpunode.k8s.plugins.plugin_utils.kube.client.api import Cluster
from lab.kubernetes import binaries
from lab.shell import LabError
from lab.wait import wait_until

CAPACITY = {"gpunode.k8s.gpu_capacity": {"expected": 8, "node": "{{ inventory_hostname }}", "timeout": 0}}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    machines.provision_original()
    with running(tmp_path_factory.mktemp("fleet"), ["--etcd-compaction-interval=2s"]) as server:
        yield server


def requests(server, *arguments, **keywords):
    return requests_of(play(server, *arguments, **keywords))


def requests_of(run):
    assert run.succeeded, run.output
    assert "[WARNING]" not in run.output
    return run.requests


def patching(server, host, patch, *flags):
    """A task that changes a host's node behind the collection's back."""
    token = (server.folder / "tokens.csv").read_text().partition(",")[0]
    argv = [
        binaries() / "bin/kubectl",
        f"--token={token}",
        "patch",
        "node",
        host,
        f"--patch={json.dumps(patch)}",
    ]
    return {"ansible.builtin.command": {"argv": [*map(str, argv), *flags]}, "delegate_to": "localhost"}


def losing_a_gpu(server, host):
    return patching(server, host, {"status": {"allocatable": {machines.GPU: "7"}}}, "--subresource=status")


def failed(run):
    lines = run.output.splitlines()
    return [line.split()[0] for line in lines if "unreachable=" in line and "failed=0" not in line]


def test_a_converged_fleet_is_only_read_and_by_no_request_per_host(server):
    hosts = register(server, 5)
    assert requests_of(site(server, hosts))["patch nodes"] == 2 * len(hosts)
    few, many = (requests_of(site(server, it, "--forks=1")) for it in (hosts[:3], hosts))
    assert few == many
    assert {request.split()[0] for request in many} == {"get", "list"}


def test_a_first_host_whose_node_has_another_name_lists_once_more(server):
    hosts = sorted(register(server, 5), key=lambda host: machines.node_name(host) == host)
    by_host = {"gpunode.k8s.gpu_capacity": {"expected": 8, "timeout": 0}}
    # Its own list, the cluster's size, and the list that the others share.
    assert requests(server, hosts, [by_host], "--forks=1") == {"get nodes 404": 1, "list nodes": 3}


@pytest.mark.slow
def test_few_hosts_of_a_large_cluster_list_nothing(server):
    hosts = register(server, 21)
    assert requests(server, hosts[:1], [CAPACITY, CAPACITY]) == {"get nodes": 2}
    assert requests(server, hosts[:2], [CAPACITY, CAPACITY]) == {"get nodes": 4, "list nodes": 1}


@pytest.mark.parametrize(("earlier", "serial"), [([CAPACITY], 4), ([], 2)], ids=["task", "batch"])
def test_no_host_passes_on_the_list_of_an_earlier_task_or_batch(server, earlier, serial):
    hosts = [host for host in register(server, 5) if machines.node_name(host) == host]
    loss = {
        **losing_a_gpu(server, "{{ inventory_hostname }}"),
        "when": f"inventory_hostname == '{hosts[-1]}'",
    }
    run = play(server, hosts, [*earlier, loss, CAPACITY], "--forks=1", serial=serial)
    assert failed(run) == hosts[-1:]
    assert "allocatable 7; expected 8" in run.output
    assert run.requests["list nodes"] == 3


@pytest.mark.slow
def test_hosts_that_are_not_in_step_share_nothing(server):
    hosts = register(server, 3)
    assert requests(server, hosts, [CAPACITY], strategy="free") == {"get nodes": 3}
    notifying = {"ansible.builtin.debug": {}, "changed_when": True, "notify": "Check"}
    assert requests(server, hosts, [notifying], handlers=[{"name": "Check", **CAPACITY}]) == {"get nodes": 3}
    looping = requests(server, hosts, [{**CAPACITY, "loop": [1, 2]}])
    assert looping == {"get nodes": 1 + 3, "list nodes": 2}


@pytest.mark.slow
def test_a_host_never_reads_with_anothers_credentials(server):
    hosts = register(server, 3)
    kubeconfig = json.loads(server.kubeconfig.read_text())
    kubeconfig["users"][0]["user"]["token"] = "expired"
    own = {"kubeconfig": f"{{{{ expired if inventory_hostname == '{hosts[-1]}' else omit }}}}"}
    task = {name: {**arguments, **own} for name, arguments in CAPACITY.items()}
    run = play(server, hosts, [task], "--forks=1", vars={"expired": kubeconfig})
    assert failed(run) == hosts[-1:]
    assert "401 Unauthorized" in run.output


@pytest.mark.slow
def test_a_node_that_changes_after_the_list_keeps_the_change(server):
    hosts = register(server, 3)
    taint = {"key": "repair", "effect": "NoSchedule"}
    command = patching(server, hosts[-1], {"spec": {"taints": [taint]}})["ansible.builtin.command"]["argv"]
    # The last host's arguments are rendered after the second host has listed the nodes.
    meddling = (
        f"lookup('pipe', command | map('quote') | join(' ')) if inventory_hostname == '{hosts[-1]}' else ''"
    )
    settings = {"taint": f"gpu:NoSchedule{{{{ ({meddling})[:0] }}}}"}
    tasks = [
        {"ansible.builtin.import_role": {"name": "gpunode.k8s.preflight"}},
        {"gpunode.k8s.component": {"role": "node_labels", "settings": settings}},
    ]
    counted = requests(server, hosts, tasks, "--forks=1", vars={"command": command})
    assert (counted["patch nodes 409"], counted["patch nodes"]) == (1, 3)
    taints = server.call("GET", f"{NODES}/{hosts[-1]}")["spec"]["taints"]
    assert taints == [taint, {"key": "gpu", "effect": "NoSchedule"}]


@pytest.mark.slow
def test_a_list_outlives_its_snapshot(server):
    hosts = register(server, 3)
    nodes = Cluster(str(server.kubeconfig), None).items(NODES, first_page=1)
    first, token = next(nodes), server.call("GET", f"{NODES}?limit=1")["metadata"]["continue"]

    def expired():
        server.call("PATCH", f"{NODES}/{hosts[0]}", {"metadata": {"labels": {"at": str(time.time_ns())}}})
        try:
            server.call("GET", f"{NODES}?limit=1&continue={token}")
        except LabError as error:
            return "answered 410" in str(error)

    wait_until("the snapshot to go", expired, 120)
    assert [it["metadata"]["name"] for it in (first, *nodes)] == hosts
    assert wait_until("the audit log", server.requests)["list nodes 410"] == 1


@pytest.mark.slow
def test_a_server_that_takes_one_request_at_a_time_answers_all(tmp_path):
    flags = ["--enable-priority-and-fairness=false", "--max-requests-inflight=1"]
    with running(tmp_path, flags) as server, ThreadPoolExecutor(8) as pool:
        hosts, counted = register(server, 100), Counter()
        clusters = [Cluster(str(server.kubeconfig), None) for _ in range(8)]

        def throttled():
            assert set(pool.map(lambda it: len(list(it.items(NODES))), clusters)) == {len(hosts)}
            counted.update(server.requests())
            return counted["list nodes 429"]

        wait_until("a 429", throttled)
