"""Faults, MIG and the driver change under a running plugin."""

from lab import plugin
from lab.sim import faults, mig
from lab.wait import wait_until
from lab.workloads import wait_advertised

VERIFY = "playbooks/verify.yml"
SLICE = "nvidia.com/mig-1g.10gb"
REFRESH = "gpunode-cdi-refresh"


def unload_driver(node):
    """Not during a refresh of the specs: one that has just found the driver loaded would load it again."""
    state = f"systemctl show --value --property=SubState {REFRESH}.service"
    node.run(f"systemctl stop {REFRESH}.path")
    try:
        wait_until("the refresh to end", lambda: node.run(state).stdout.strip() == "dead", 90)
        node.run("modprobe -r nvidia-uvm && modprobe -r nvidia")
    finally:
        node.run(f"systemctl start {REFRESH}.path")


def test_a_fault_outlasts_restarts_and_ends_with_a_reset(lab, play, hgx, pod):
    wait_advertised(lab, hgx, 8, 8)
    faults.raise_xid(hgx.hardware, 2, 79)
    wait_advertised(lab, hgx, 8, 7)

    hgx.run("systemctl restart kubelet")
    plugin.restart(hgx)
    outcome = play.playbook(VERIFY, "hgx", fails=True)
    assert "GPU 2 is unhealthy: XID 79" in outcome.text
    wait_advertised(lab, hgx, 8, 7)
    assert pod(hgx, 7).running().reachable() == {gpu.uuid for gpu in hgx.profile.gpus if gpu.index != 2}

    faults.reset(hgx.hardware, 2)
    wait_advertised(lab, hgx, 8, 8)
    assert pod(hgx, 1).running().reachable() == {hgx.profile.gpus[2].uuid}


def test_a_mig_change_is_followed(lab, play, hgx, pod):
    play.role("device_plugin", "hgx", device_plugin_mig_strategy="mixed")
    pid = plugin.main_pid(hgx)
    uuids = mig.cut(hgx.hardware, 1, ["1g.10gb", "1g.10gb"])
    wait_advertised(lab, hgx, 2, 2, SLICE)
    sliced = pod(hgx, {SLICE: 1}).running()
    assert sliced.assigned() < set(uuids)
    assert sliced.reachable() == {hgx.profile.gpus[1].uuid}
    assert len(sliced.run("ls /dev/nvidia-caps").split()) == 2
    assert play.playbook(VERIFY, "hgx").row("hgx").endswith(f" nvidia.com/gpu 7/7, {SLICE} 2/2 ok")

    sliced.delete()
    mig.clear(hgx.hardware, 1)
    wait_advertised(lab, hgx, 8, 8)
    assert plugin.main_pid(hgx) == pid


def test_a_driver_reload_is_followed(lab, hgx, pod):
    pid = plugin.main_pid(hgx)
    unload_driver(hgx)
    wait_advertised(lab, hgx, 8, 0)
    assert hgx.run("test -e /sys/module/nvidia", check=False).returncode != 0
    hgx.run("modprobe nvidia-uvm")
    wait_advertised(lab, hgx, 8, 8)
    running = pod(hgx, 2).running()
    assert running.reachable() == running.assigned()
    assert plugin.main_pid(hgx) == pid


def test_metrics_name_the_pod_and_the_sandbox_stays_tight(lab, play, hgx, pod):
    running = pod(hgx, 1).running()
    (uuid,) = running.assigned()
    values = {"device_plugin_metrics_address": "127.0.0.1:9400", "device_plugin_disable_healthchecks": [79]}
    play.role("device_plugin", "hgx", **values)
    assert plugin.exposure(hgx) <= 3.0
    assert "DP_DISABLE_HEALTHCHECKS=79\0" in hgx.read(f"/proc/{plugin.main_pid(hgx)}/environ")
    fetch = "import urllib.request as r; print(r.urlopen('http://127.0.0.1:9400/metrics').read().decode())"

    def labelled():
        lines = hgx.run("python3", stdin=fetch).stdout.splitlines()
        return [line for line in lines if line.startswith("DCGM_FI_DEV_GPU_UTIL") and running.name in line]

    (line,) = wait_until("the pod's label", labelled)
    assert uuid in line

    play.role("device_plugin", "hgx")
    assert hgx.run("python3", stdin=fetch, check=False).returncode != 0
    plugin.wait_registered(hgx)
