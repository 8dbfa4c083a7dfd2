"""site.yml has run on all four machines."""

import pytest

from lab.observe import invocation, module_runs, snapshot
from lab.workloads import IMAGE, advertised, wait_advertised, wait_for_first_pods

PLUGIN = "gpunode-device-plugin"


@pytest.mark.parametrize(("name", "count"), [("hgx", 8), ("rtx", 1), ("spark", 1), ("cpu", 0)])
def test_the_cluster_advertises_each_nodes_gpus(lab, name, count):
    assert advertised(lab, lab.node(name)) == (count, count)


def test_a_host_without_gpus_is_untouched(lab):
    found = lab.node("cpu").run("find /etc /opt /usr/local /var/lib -iname '*gpunode*' -o -iname '*nvidia*'")
    assert found.stdout == ""


def test_a_pod_reaches_exactly_its_two_gpus(hgx, pod):
    assert all(gpu.minor != gpu.index for gpu in hgx.profile.gpus)
    first, second = pod(hgx, 2), pod(hgx, 2)
    for running in (first.running(), second.running()):
        assigned = running.assigned()
        assert len(assigned) == 2
        assert running.probe() == {
            g.uuid: "ENXIO" if g.uuid in assigned else "EPERM" for g in hgx.profile.gpus
        }
    assert not first.assigned() & second.assigned()


@pytest.mark.parametrize("name", ["hgx", "rtx"])
def test_a_pod_that_asks_for_none_reaches_none(lab, pod, name):
    plain, greedy = pod(lab.node(name), 0, IMAGE), pod(lab.node(name), 0, "lab.test/workload-env-all:1")
    assert greedy.running().run("echo $NVIDIA_VISIBLE_DEVICES") == "all\n"
    for running in (plain.running(), greedy):
        assert set(running.probe().values()) == {"EPERM"}
        assert "nvidia" not in running.run("ls /dev")


def test_a_request_for_nine_stays_pending(hgx, pod):
    nine = pod(hgx, 9)
    assert "Insufficient nvidia.com/gpu" in nine.refusal()
    assert nine.get()["status"]["phase"] == "Pending"


@pytest.mark.parametrize("name", ["spark", "rtx"])
def test_a_single_gpu_machine_runs_a_pod(lab, pod, name):
    node = lab.node(name)
    assert pod(node, 1).running().reachable() == {node.profile.gpus[0].uuid}


def test_a_second_run_is_light_changes_nothing_and_ends_with_the_table(play, hgx):
    before, runs = snapshot(hgx), module_runs(hgx)
    outcome = play.playbook("site.yml", "rtx:hgx:spark:cpu")
    assert 0 < module_runs(hgx) - runs <= 6
    assert outcome.changed == {"hgx": 0, "rtx": 0, "spark": 0, "cpu": 0}
    assert snapshot(hgx) == before
    assert outcome.row("NODE") == "NODE GPUS DRIVER RUNTIME ADVERTISED VERDICT"
    assert outcome.row("hgx").startswith(f"hgx 8 x {hgx.profile.gpus[0].name} 595.91.07 containerd 1.7.")
    assert outcome.row("hgx").endswith(" 8/8 ok")
    assert "cpu: This host is skipped: no NVIDIA GPU on the PCI bus." in outcome.text


def test_a_converged_run_of_one_node_is_short(play):
    assert len(play.playbook("site.yml", "hgx").output.splitlines()) <= 120


def test_check_mode_on_a_provisioned_node_predicts_no_change(play):
    outcome = play.playbook("site.yml", "hgx", "--check", "--diff")
    assert outcome.changed == {"hgx": 0}
    assert outcome.row("hgx").endswith(" 8/8 ok")


def test_capacity_returns_after_a_kubelet_restart(lab, hgx, pod):
    old = pod(hgx, 1).running()
    plugin = invocation(hgx, PLUGIN)
    hgx.run("systemctl stop kubelet")
    forget_capacity(lab, hgx)
    hgx.run("systemctl start kubelet")
    wait_advertised(lab, hgx, 8, 8)
    new = pod(hgx, 7).running()
    assert len(new.reachable() | old.reachable()) == 8
    assert invocation(hgx, PLUGIN) == plugin


def test_capacity_returns_after_a_reboot(lab, hgx, pod):
    hgx.run("systemctl stop kubelet")
    forget_capacity(lab, hgx)
    hgx.reboot()
    wait_advertised(lab, hgx, 8, 8)
    wait_for_first_pods(lab, hgx)
    running = pod(hgx, 2).running()
    assert running.reachable() == running.assigned()
    assert hgx.run("systemctl list-units --failed --no-legend 'gpunode*' 'nvidia*'").stdout == ""


def test_check_mode_predicts_the_labels_of_a_new_config(play):
    flags = ["--check", "--diff", "--tags=device_plugin,node_labels"]
    assert "HBM3-SHARED" in play.playbook("site.yml", "hgx", *flags, device_plugin_replicas=2).text


def test_check_mode_on_a_bare_node_changes_nothing(lab, play, hgx):
    lab.reset("hgx")
    before = snapshot(hgx)
    outcome = play.playbook("site.yml", "hgx", "--check", "--diff")
    assert snapshot(hgx) == before
    for predicted in (
        "+nvidia-kernel-open-dkms 595.91.07",
        "enable_cdi = true",
        "deviceListStrategy: cdi-cri",
    ):
        assert predicted in outcome.output
    assert outcome.row("hgx").endswith("not ready (dry run)")


def forget_capacity(lab, node):
    """Zero the numbers while the kubelet is down, so that only a new registration can bring them back."""
    zero = '{"status": {"capacity": {"nvidia.com/gpu": "0"}, "allocatable": {"nvidia.com/gpu": "0"}}}'
    lab.kubectl("patch", "node", node.kube_name, "--subresource=status", "--patch", zero)
    assert advertised(lab, node) == (0, 0)


CDI = {"ansible.builtin.import_role": {"name": "gpunode.k8s.cdi"}}
STOP = {"ansible.builtin.command": "systemctl stop gpunode-cdi-refresh.path", "changed_when": False}


def test_preflights_finding_does_not_outlast_a_task_or_a_variable_of_the_users(play, rtx):
    assert play.tasks([CDI, STOP, CDI], "rtx").changed == {"rtx": 1}
    assert rtx.run("systemctl is-active gpunode-cdi-refresh.path").stdout == "active\n"
    assert play.tasks([CDI, {**CDI, "vars": {"cdi_generator": "builtin"}}], "rtx", "--check").changed == {
        "rtx": 1
    }
