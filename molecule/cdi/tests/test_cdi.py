import json

import pytest

from lab.observe import record, snapshot

PLUGIN_SPEC = "/var/run/cdi/k8s.device-plugin.nvidia.com-gpu.json"


def test_each_gpu_is_defined_by_uuid_and_index_with_its_own_node(a100):
    spec = json.loads(a100.read(PLUGIN_SPEC))
    assert (spec["cdiVersion"], spec["kind"]) == ("0.5.0", "k8s.device-plugin.nvidia.com/gpu")
    nodes = {d["name"]: [n["path"] for n in d["containerEdits"]["deviceNodes"]] for d in spec["devices"]}
    assert nodes == {
        name: [f"/dev/nvidia{g.minor}"] for g in a100.profile.gpus for name in (g.uuid, str(g.index))
    }


def test_all_that_a_spec_names_exists(a100):
    edits = json.loads(a100.read(PLUGIN_SPEC))["containerEdits"]
    nodes, mounts = [n["path"] for n in edits["deviceNodes"]], [m["hostPath"] for m in edits["mounts"]]
    assert {"/dev/nvidiactl", "/dev/nvidia-uvm"} <= set(nodes)
    assert any(mount["containerPath"].endswith("/libcuda.so.1") for mount in edits["mounts"])
    a100.run(" && ".join([*(f"test -c {node}" for node in nodes), *(f"test -e {path}" for path in mounts)]))


def test_the_specs_are_recorded(a100):
    written = set(a100.run("find /var/run/cdi/ -type f").stdout.split())
    assert len(written) == 3
    assert written < set(record(a100, "cdi")["files"])


def test_a_damaged_spec_is_written_again_but_not_in_check_mode(play, a100):
    good = a100.read(PLUGIN_SPEC)
    a100.run(f"echo '{{' > {PLUGIN_SPEC}")
    before = snapshot(a100)
    assert play.role("cdi", "a100", "--check").changed == {"a100": 1}
    assert snapshot(a100) == before
    assert play.role("cdi", "a100").changed == {"a100": 1}
    assert a100.read(PLUGIN_SPEC) == good


def test_they_are_written_at_boot_before_containerd_starts(a100):
    good = a100.read(PLUGIN_SPEC)
    a100.reboot()
    a100.run("systemctl is-system-running --wait", check=False)
    assert a100.read(PLUGIN_SPEC) == good
    written = a100.run("systemctl show --value --property=ActiveEnterTimestampMonotonic gpunode-cdi")
    started = a100.run("systemctl show --value --property=InactiveExitTimestampMonotonic containerd")
    assert 0 < int(written.stdout) <= int(started.stdout)


@pytest.mark.parametrize("unit", ["gpunode-cdi", "gpunode-devices"])
def test_they_come_before_every_runtime(a100, unit):
    later = a100.run(f"systemctl show --value --property=Before {unit}").stdout.split()
    runtimes = "containerd crio k3s k3s-agent rke2-server rke2-agent k0sworker k0scontroller"
    assert {f"{name}.service" for name in (*runtimes.split(), "snap.microk8s.daemon-containerd")} <= set(
        later
    )
