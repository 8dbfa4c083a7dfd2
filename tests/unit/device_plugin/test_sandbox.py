"""The unit lines that follow from where a node keeps its kubelet and runtime."""

import shlex

import pytest
from unit.device_plugin.hosts import facts_of

from ansible_collections.gpunode.k8s.plugins.module_utils.base.errors import GpunodeError
from ansible_collections.gpunode.k8s.plugins.plugin_utils.settings.sandbox import unit_sandbox

SNAP_ROOT = "/var/snap/microk8s/common/var/lib/kubelet"


def settings(root, socket, nri=False, facts=(), **runtime):
    found = {}
    node = facts_of(root, socket, runtime, **dict(facts))
    for line in unit_sandbox(node, nri).split("\n"):
        key, _, value = line.partition("=")
        found.setdefault(key, []).extend(word.removeprefix("-") for word in shlex.split(value))
    return found


def mounted_on(unit):
    keys = ("InaccessiblePaths", "TemporaryFileSystem", "BindPaths", "BindReadOnlyPaths", "ReadWritePaths")
    return {word.removesuffix(":ro") for key in keys for word in unit.get(key, ())}


@pytest.mark.parametrize(
    ("socket", "data_dir", "folders"),
    [
        ("/run/containerd/containerd.sock", None, ["/run/containerd"]),
        ("/var/run/crio/crio.sock", None, ["/run/crio"]),
        ("/run/k3s/containerd/containerd.sock", "/srv/k3s", ["/run/k3s", "/srv/k3s"]),
    ],
)
def test_the_runtimes_folders_are_made_early_and_hidden(socket, data_dir, folders):
    unit = settings("/var/lib/kubelet", socket, data_dir=data_dir)
    assert {*folders, "/run/nri"} <= set(unit["ExecStartPre"]) & mounted_on(unit)
    assert {"/etc/kubernetes", "/etc/rancher", "/var/lib/kubelet/pods"} <= set(unit["InaccessiblePaths"])
    assert unit["Environment"] == ["NOTIFY_SOCKET=/run/gpunode-device-plugin/notify"]


@pytest.mark.parametrize("nri", [False, True])
def test_systemd_and_the_module_signing_key_are_hidden(nri):
    unit = settings("/var/lib/kubelet", "/run/containerd/containerd.sock", nri)
    assert {"/run/dbus", "/var/lib/gpunode/signing"} <= set(unit["InaccessiblePaths"])
    assert unit["TemporaryFileSystem"] == ["/run/systemd:ro"]
    link = f"/run/{unit['RuntimeDirectory'][0]}/notify"
    assert f"ln f /run/systemd/notify {link}" in " ".join(unit["ExecStartPre"])
    assert f"NOTIFY_SOCKET={link}" in unit["Environment"]


@pytest.mark.parametrize("nri", [False, True])
@pytest.mark.parametrize(
    "socket",
    [
        "/run/containerd/containerd.sock",
        "/var/run/my.sock",
        "/run/mine/cri.sock",
        "/srv/cri.sock",
        "/var/snap/microk8s/common/run/containerd.sock",
    ],
)
def test_sockets_are_hidden_by_their_directories_as_selinux_forbids_a_mount_on_one(socket, nri):
    unit = settings("/var/lib/kubelet", socket, nri)
    hidden = unit["InaccessiblePaths"] + [it.removesuffix(":ro") for it in unit["TemporaryFileSystem"]]
    shown = unit.get("BindPaths", []) + unit.get("BindReadOnlyPaths", [])
    for path in (socket.replace("/var/run/", "/run/"), "/run/systemd/private"):
        assert any(path.startswith(f"{folder}/") for folder in hidden)
        assert not any(path.startswith(folder) for folder in shown)
    assert not [path for path in mounted_on(unit) if path.endswith((".sock", "/private", "/notify"))]


@pytest.mark.parametrize(
    ("nri", "needed"), [(False, {"/run/cdi", "/run/gpunode-devices"}), (True, {"/run/cdi", "/run/nri"})]
)
def test_nothing_that_the_plugin_needs_is_hidden(nri, needed):
    unit = settings("/var/lib/kubelet", "/run/my.sock", nri, data_dir="/opt")
    assert not {"/run", "/opt"} & set(unit["InaccessiblePaths"])
    assert needed <= set(unit["BindReadOnlyPaths"]) & set(unit["ExecStartPre"])
    assert f"/run/{unit['RuntimeDirectory'][0]}" in unit["BindPaths"]


@pytest.mark.parametrize("nri", [False, True])
@pytest.mark.parametrize("folder", ["/var/lib", "/var/lib/kubelet", "/opt", "/srv/a:b"])
def test_a_socket_whose_directory_cannot_be_hidden_is_hidden_alone_unless_selinux_enforces(folder, nri):
    socket = f"{folder}/cri.sock"
    unit = settings("/var/lib/kubelet", socket, nri)
    assert socket in unit["InaccessiblePaths"]
    assert folder not in mounted_on(unit) or (nri and folder == "/var/lib/kubelet")
    with pytest.raises(GpunodeError, match=f"{socket} cannot be hidden.*directory of its own"):
        settings("/var/lib/kubelet", socket, nri, {"selinux_enforcing": True})


@pytest.mark.parametrize("folder", ["/var/lib/rancher", "/var/lib/k0s", "/data"])
def test_a_link_into_a_hidden_directory_leads_to_the_kubelets_sockets_alone(folder):
    targets = {"kubelet_link_targets": [f"{folder}/kubelet/device-plugins"]}
    unit = settings("/var/lib/kubelet", "/data/cri.sock", facts=targets)
    assert unit["TemporaryFileSystem"] == ["/run/systemd:ro", f"{folder}:ro"]
    others = {"/var/lib/rancher", "/var/lib/k0s", "/data"} - {folder}
    assert {*others, folder} & set(unit["InaccessiblePaths"]) == others


@pytest.mark.parametrize("root", ["/home/kubelet", "/data/kubelet"])
def test_only_pod_resources_follows_the_kubelets_root(root):
    unit = settings(root, "/data/cri.sock")
    assert unit["ProtectHome"] == ["tmpfs"]
    assert unit["BindPaths"] == ["/var/lib/kubelet/device-plugins"]
    assert unit["BindReadOnlyPaths"] == [f"{root}/pod-resources"]
    assert not [folder for folder in unit["InaccessiblePaths"] if f"{root}/".startswith(f"{folder}/")]


def test_microk8s_keeps_the_name_for_its_link():
    socket = "/var/snap/microk8s/common/run/containerd.sock"
    unit = settings(SNAP_ROOT, socket, data_dir="/var/snap/microk8s", distribution="microk8s")
    assert not [word for word in unit["ExecStartPre"] if word.startswith("/var/lib/kubelet")]
    assert unit["TemporaryFileSystem"] == ["/run/systemd:ro", "/var/snap/microk8s:ro"]
    assert f"{SNAP_ROOT}/device-plugins" in unit["BindPaths"]
    assert f"POD_RESOURCES_SOCKET={SNAP_ROOT}/pod-resources/kubelet.sock" in unit["Environment"]


def test_the_nri_plugin_sees_its_socket_and_no_kubelet():
    hidden = settings("/srv/kubelet", "/run/k0s/containerd.sock", nri=True)["InaccessiblePaths"]
    assert {"/srv/kubelet", "/var/lib/k0s", "/run/k0s"} <= set(hidden)
    assert "/run/nri" not in hidden


def test_a_path_stays_text():
    unit = settings('/my "$k0s" 5%/kubelet', "/run/k0s/containerd.sock", data_dir='/my "$k0s" 5%')
    assert unit["BindReadOnlyPaths"] == ['/my "$k0s" 5%%/kubelet/pod-resources']
    assert '/my "$$k0s" 5%%' in unit["ExecStartPre"]
    with pytest.raises(GpunodeError, match="no colon"):
        settings("/a:b/kubelet", "/run/k0s/containerd.sock", data_dir="/a:b")
    with pytest.raises(GpunodeError, match="control character"):
        settings("/a\nUser=x", "/run/k0s/containerd.sock")


@pytest.mark.parametrize(("enforcing", "hidden"), [(False, ["-/run/crio/crio.sock"]), (True, [])])
def test_beside_the_nri_socket_only_the_runtimes_is_hidden_where_selinux_allows(enforcing, hidden):
    facts = facts_of(socket="/run/crio/crio.sock", selinux_enforcing=enforcing)
    text = unit_sandbox(facts, True, "/var/run/crio/nri.sock")
    assert "-/run/containerd" in text
    assert [word for word in text.split() if word.startswith("-/run/crio")] == hidden
