import tomllib

from lab.observe import invocation, record, snapshot

CONFIG = "/etc/containerd/config.toml"
CRI = "io.containerd.grpc.v1.cri"
REMOVE = {"gpunode.k8s.containerd_config": {"state": "absent", "service": "containerd"}}
BOOTS = "journalctl --boot --unit=containerd | grep -c 'containerd successfully booted'"
NO_HANDLER = {"container_runtime_nvidia_handler": False}


def effective(node):
    return tomllib.loads(node.run("containerd config dump").stdout)


def cdi_is_live(node):
    started = node.run(f"journalctl --all _SYSTEMD_INVOCATION_ID={invocation(node, 'containerd')}").stdout
    return "EnableCDI:true" in started


def test_the_running_containerd_has_cdi_on(hgx):
    assert cdi_is_live(hgx)
    assert record(hgx, "container_runtime")["edited"] == [CONFIG]


def test_without_the_toolkit_a_pod_of_the_nvidia_class_still_starts(hgx, pod):
    handlers = effective(hgx)["plugins"][CRI]["containerd"]
    assert handlers["default_runtime_name"] == "runc"
    assert "nvidia" not in handlers["runtimes"]["nvidia"].get("options", {}).get("BinaryName", "")
    assert pod(hgx, 0, spec={"runtimeClassName": "nvidia"}).running().run("echo alive") == "alive\n"


def test_where_cdi_and_nri_are_on_nothing_is_edited_or_restarted(rtx):
    assert "gpunode" not in rtx.read(CONFIG)
    assert int(rtx.run(BOOTS).stdout) == 1


def test_only_cdi_changes_and_a_running_pod_goes_on(play, hgx, pod):
    running = pod(hgx, 0).running()
    process = running.run("cat /proc/1/stat").split()[21]
    play.tasks([REMOVE], "hgx")
    admins, expected = hgx.read(CONFIG), effective(hgx)
    assert expected["plugins"][CRI]["enable_cdi"] is False

    before = snapshot(hgx)
    assert (
        "enable_cdi = true" in play.role("container_runtime", "hgx", "--check", "--diff", **NO_HANDLER).output
    )
    assert snapshot(hgx) == before

    play.role("container_runtime", "hgx", **NO_HANDLER)
    expected["plugins"][CRI]["enable_cdi"] = True
    assert effective(hgx) == expected
    comments = [line for line in admins.splitlines() if line.lstrip().startswith("#")]
    assert comments
    assert set(comments) <= set(hgx.read(CONFIG).splitlines())
    assert running.run("cat /proc/1/stat").split()[21] == process


def test_an_edit_that_was_never_followed_by_a_restart_gets_one(play, hgx):
    # Without `service`, so that the daemon falls behind its config.
    edit = {"nri": True, "nvidia_runtime": True, "nvidia_binary": "", "nvidia_default": True}
    tasks = [
        {"gpunode.k8s.containerd_config": edit},
        {"gpunode.k8s.containerd_config": {**edit, "service": "containerd"}},
        {"gpunode.k8s.containerd_config": {**edit, "service": "containerd"}},
    ]
    started = hgx.run(BOOTS).stdout
    assert play.tasks(tasks, "hgx").changed == {"hgx": 2}
    assert int(hgx.run(BOOTS).stdout) == int(started) + 1
    hgx.run("test -S /run/nri/nri.sock")


def test_nri_that_was_turned_on_for_another_plugin_stays_on(play, hgx):
    play.role("container_runtime", "hgx")
    assert effective(hgx)["plugins"]["io.containerd.nri.v1.nri"]["disable"] is False


def test_a_node_that_lost_its_gpus_lets_go_of_the_runtime_class(lab, play, hgx):
    claimants = ("get", "nodes", "--selector=runtimeclass.gpunode.k8s/nvidia", "-o", "name")
    assert "node/hgx" in lab.kubectl(*claimants)
    folders = (f"/var/lib/gpusim/sys/bus/pci/devices/{gpu.pci_address}" for gpu in hgx.profile.gpus)
    hgx.run(f"rm -r {' '.join(folders)}")
    play.role("container_runtime", "hgx", gpunode_expected_gpus=0)
    assert "node/hgx" not in lab.kubectl(*claimants)
