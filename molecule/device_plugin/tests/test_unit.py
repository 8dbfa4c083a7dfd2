"""The unit, its sandbox, and the label that turns it off."""

from ansible_collections.gpunode.k8s.plugins.module_utils.host import unit_files
from ansible_collections.gpunode.k8s.plugins.module_utils.messages import codec
from ansible_collections.gpunode.k8s.plugins.module_utils.messages.dispatch import Call, Request
from lab import calls, plugin
from lab.observe import invocation
from lab.plugin import DEPLOY_LABEL, UNIT, wait_registered
from lab.wait import wait_until
from lab.workloads import wait_advertised


def test_it_advertises_the_gpus_from_a_sandbox(lab, hgx):
    wait_advertised(lab, hgx, 8, 8)
    pid = plugin.main_pid(hgx)
    assert "CapEff:\t0000000000000000" in hgx.read(f"/proc/{pid}/status")
    assert plugin.exposure(hgx) <= 3.0
    for path in ("/etc/probe", plugin.CONFIG, "/var/lib/gpunode/state.json"):
        assert "Read-only" in hgx.run(f"nsenter -t {pid} -m touch {path}", check=False).stderr
    assert hgx.run(f"nsenter -t {pid} -m cat /etc/kubernetes/kubelet.conf", check=False).returncode != 0
    assert hgx.run("systemd-run --wait true", check=False).returncode == 0
    assert hgx.run(f"nsenter -t {pid} -m systemd-run --wait true", check=False).returncode != 0
    assert len(set(hgx.run(f"readlink /proc/{pid}/ns/net /proc/1/ns/net").stdout.split())) == 2


def test_a_reload_keeps_the_process_and_it_feeds_the_watchdog(hgx):
    pid = plugin.main_pid(hgx)
    hgx.run(f"systemctl reload {UNIT}")
    fed = f"systemctl show --value --property=WatchdogTimestampMonotonic {UNIT}"
    before = hgx.run(fed).stdout
    wait_until("a sign of life", lambda: hgx.run(fed).stdout != before)
    assert plugin.main_pid(hgx) == pid


def test_it_comes_back_after_a_crash_and_pods_keep_their_gpus(lab, hgx, pod):
    old = pod(hgx, 3).running()
    crashed = invocation(hgx, UNIT)
    hgx.run(f"systemctl kill --signal=KILL {UNIT}")
    wait_until("a new plugin", lambda: invocation(hgx, UNIT) not in ("", crashed))
    wait_registered(hgx)
    wait_advertised(lab, hgx, 8, 8)
    new = pod(hgx, 5).running()
    assert old.reachable() == old.assigned()
    assert len(old.reachable() | new.reachable()) == 8
    assert old.numa_nodes() | new.numa_nodes() == {gpu.uuid: gpu.numa_node for gpu in hgx.profile.gpus}
    assert len(set(old.numa_nodes().values())) == 1  # The preferred allocation keeps three GPUs together.


def test_a_run_that_was_killed_before_the_restart_is_finished(play, hgx):
    play.role("device_plugin", "hgx", device_plugin_enable_healthchecks=[13])
    hgx.run(f"sed -i /DP_ENABLE_HEALTHCHECKS/d /etc/systemd/system/{UNIT}")
    assert play.role("device_plugin", "hgx").changed == {"hgx": 1}
    assert "DP_ENABLE_HEALTHCHECKS" not in hgx.read(f"/proc/{plugin.main_pid(hgx)}/environ")


def test_a_unit_that_does_not_start_is_rolled_back(hgx):
    good = hgx.read(f"/etc/systemd/system/{UNIT}")
    arguments = UNIT, good.replace(" serve ", " nonsense "), []
    call = Call(codec.name_of(unit_files.ensure_unit), arguments, {}, "device_plugin", check_mode=False)
    assert "nonsense" in str(codec.decode(calls.deliver(hgx, Request([call]))[0]).error)
    assert hgx.read(f"/etc/systemd/system/{UNIT}") == good
    assert hgx.run(f"systemctl is-active {UNIT}").stdout == "active\n"


def test_skipping_node_tools_does_not_restart_it(play):
    assert play.role("device_plugin", "hgx", "--skip-tags=node_tools").changed == {"hgx": 0}


def test_the_deploy_label_turns_the_plugin_off_and_on(lab, play, hgx):
    def state():
        return hgx.run(f"systemctl is-active {UNIT}; systemctl is-enabled {UNIT}; true").stdout.split()

    lab.kubectl("label", "node", "hgx", f"{DEPLOY_LABEL}=false")
    try:
        outcome = play.playbook("site.yml", "hgx", "--tags=device_plugin,verify")
    finally:
        lab.kubectl("label", "node", "hgx", f"{DEPLOY_LABEL}-")
    assert f"The device plugin stays off on hgx: the node has the label {DEPLOY_LABEL}=false" in outcome.text
    assert outcome.row("hgx").endswith(" ok, but its label turns our plugin off")
    assert state() == ["inactive", "disabled"]

    outcome = play.role("device_plugin", "hgx", gpunode_kubeconfig="/no/such/kubeconfig")
    assert f"Cannot read the label {DEPLOY_LABEL}" in outcome.text
    assert outcome.changed == {"hgx": 0}

    play.role("device_plugin", "hgx")
    assert state() == ["active", "enabled"]


def test_gpus_without_specs_are_not_allocatable_until_they_are_written(lab, hgx, pod):
    for writer in ("gpunode-cdi", "gpunode-cdi-refresh"):
        folder = f"/etc/systemd/system/{writer}.service.d"
        hgx.run(
            f"mkdir -p {folder} && cat > {folder}/fail.conf", stdin="[Service]\nExecStartPre=test -e /run/go"
        )
    hgx.reboot()
    wait_advertised(lab, hgx, 8, 0)
    assert pod(hgx, 0).running().reachable() == set()
    hgx.run("touch /run/go")
    wait_advertised(lab, hgx, 8, 8)


def test_a_lost_gpu_is_no_longer_allocatable(lab, hgx):
    hgx.run("echo 1 > /var/lib/gpusim/gpus/3/lost")
    wait_advertised(lab, hgx, 8, 7)
