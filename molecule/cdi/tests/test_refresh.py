"""The units that write the specs again. No device plugin runs, so tests write the stamp in its place."""

import json

from lab.observe import invocation
from lab.sim import mig
from lab.wait import wait_until

PLUGIN_SPEC = "/var/run/cdi/k8s.device-plugin.nvidia.com-gpu.json"
GDRCOPY_SPEC = "/var/run/cdi/k8s.device-plugin.nvidia.com-gdrcopy.json"
STAMP = "/var/lib/gpunode/plugin/cdi.stamp"
SERVICE = "gpunode-cdi-refresh.service"


def ask(node):
    node.run(f"mkdir -p /var/lib/gpunode/plugin && date > {STAMP}.tmp && mv {STAMP}.tmp {STAMP}")


def state(node):
    return node.run(f"systemctl show --value --property=SubState {SERVICE}").stdout.strip()


def exists(node, path):
    return node.run(f"test -e {path}", check=False).returncode == 0


def settle(node):
    wait_until("the refresh to end", lambda: not exists(node, STAMP) and state(node) == "dead", 90)


def nodes(node):
    devices = json.loads(node.read(PLUGIN_SPEC))["devices"]
    return {d["name"]: [n["path"] for n in d["containerEdits"]["deviceNodes"]] for d in devices}


def test_a_mig_change_reaches_the_specs_unasked_and_restarts_nothing(play, a100):
    before = [invocation(a100, unit) for unit in ("containerd", "kubelet", "gpunode-cdi")]
    uuids = mig.cut(a100.hardware, 1, ["3g.20gb", "1g.5gb"])

    wait_until("the MIG devices' specs", lambda: nodes(a100).keys() > set(uuids), 90)
    settle(a100)

    found = nodes(a100)
    parent, *caps = found[uuids[1]]
    assert (parent, len(caps)) == (f"/dev/nvidia{a100.profile.gpus[1].minor}", 2)
    assert found["1:1"] == found[uuids[1]] != found[uuids[0]]
    for cap in caps:
        assert a100.run(f"stat -c '%F %a' {cap}").stdout == "character special file 444\n"
        assert a100.run(f"realpath /dev/char/$(stat -c %Hr:%Lr {cap})").stdout == f"{cap}\n"
    assert [invocation(a100, unit) for unit in ("containerd", "kubelet", "gpunode-cdi")] == before
    assert play.role("cdi", "a100").changed == {"a100": 0}

    mig.clear(a100.hardware, 1)
    wait_until("their specs to go", lambda: not nodes(a100).keys() & set(uuids), 90)
    settle(a100)


def test_a_request_made_during_a_run_is_not_lost(a100):
    hold = f"/run/systemd/system/{SERVICE}.d/hold.conf"
    a100.run(
        f"mkdir -p $(dirname {hold}) && cat > {hold} && systemctl daemon-reload",
        stdin="[Service]\nExecStartPost=sh -c 'until test -e /run/go; do sleep 0.1; done'\n",
    )
    ask(a100)
    wait_until("the first run to have written", lambda: state(a100) == "start-post")

    a100.run(f"rm {PLUGIN_SPEC}")
    ask(a100)
    a100.run("touch /run/go")
    settle(a100)

    a100.run(f"rm {hold} /run/go && systemctl daemon-reload")
    assert "3" in nodes(a100)


def test_many_requests_reach_no_start_limit(a100):
    taken = f"timeout 20 sh -c 'while test -e {STAMP}; do sleep 0.05; done'"
    a100.run(f"for i in $(seq 8); do touch {STAMP}; {taken} || exit; done")
    settle(a100)
    assert a100.run("systemctl is-active gpunode-cdi-refresh.path").stdout == "active\n"


def test_a_class_follows_the_config_and_leaves_the_role_unchanged(play, a100):
    config = "/etc/gpunode/device-plugin.yaml"
    a100.run(
        f"mknod /dev/gdrdrv c 1 3 && mkdir -p /etc/gpunode && cat > {config}",
        stdin="flags: {gdrcopyEnabled: true}",
    )
    ask(a100)
    settle(a100)
    assert "/dev/gdrdrv" in a100.read(GDRCOPY_SPEC)
    assert play.role("cdi", "a100").changed == {"a100": 0}

    a100.run(f"rm {config} /dev/gdrdrv /dev/char/1:3")
    ask(a100)
    settle(a100)
    assert not exists(a100, GDRCOPY_SPEC)


def test_an_unloaded_driver_is_waited_for_and_not_loaded(a100):
    good = a100.read(PLUGIN_SPEC)
    a100.run(f"modprobe -r nvidia-uvm && modprobe -r nvidia && rm {PLUGIN_SPEC} /dev/nvidia-uvm")
    ask(a100)
    wait_until("the first try to fail", lambda: state(a100) == "auto-restart")
    assert not exists(a100, "/sys/module/nvidia")

    a100.run("modprobe nvidia")
    settle(a100)

    assert a100.read(PLUGIN_SPEC) == good
    assert exists(a100, "/sys/module/nvidia_uvm")
    assert exists(a100, "/dev/nvidia-uvm")
