"""The unit lines that follow from where a node keeps its kubelet and runtime."""

import shlex

import pytest

from ansible_collections.gpunode.k8s.plugins.module_utils.core.errors import GpunodeError
from ansible_collections.gpunode.k8s.plugins.plugin_utils.sandbox import unit_sandbox

SNAP_ROOT = "/var/snap/microk8s/common/var/lib/kubelet"


def settings(root, socket, nri=False, **runtime):
    found = {}
    for line in unit_sandbox(
        {"kubelet": {"root": root}, "runtime": {"socket": socket, **runtime}}, nri
    ).split("\n"):
        key, _, value = line.partition("=")
        found.setdefault(key, []).extend(word.removeprefix("-") for word in shlex.split(value))
    return found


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
    assert {*folders, "/run/nri"} <= set(unit["ExecStartPre"]) & set(unit["InaccessiblePaths"])
    assert {"/etc/kubernetes", "/etc/rancher", "/var/lib/kubelet/pods"} <= set(unit["InaccessiblePaths"])
    assert "Environment" not in unit


@pytest.mark.parametrize("nri", [False, True])
def test_systemd_and_the_module_signing_key_are_hidden(nri):
    hidden = settings("/var/lib/kubelet", "/run/containerd/containerd.sock", nri)["InaccessiblePaths"]
    assert {"/run/systemd/private", "/run/dbus", "/var/lib/gpunode/signing"} <= set(hidden)


def test_nothing_that_the_plugin_needs_is_hidden():
    hidden = settings("/var/lib/kubelet", "/run/my.sock", data_dir="/opt")["InaccessiblePaths"]
    assert "/run/my.sock" in hidden
    assert not {"/run", "/opt"} & set(hidden)


def test_microk8s_keeps_the_name_for_its_link():
    socket = "/var/snap/microk8s/common/run/containerd.sock"
    unit = settings(SNAP_ROOT, socket, data_dir="/var/snap/microk8s", distribution="microk8s")
    assert not [word for word in unit["ExecStartPre"] if word.startswith("/var/lib/kubelet")]
    assert unit["TemporaryFileSystem"] == ["/var/snap/microk8s"]
    assert unit["BindPaths"] == [f"{SNAP_ROOT}/device-plugins"]
    assert unit["Environment"] == [f"POD_RESOURCES_SOCKET={SNAP_ROOT}/pod-resources/kubelet.sock"]


def test_the_nri_plugin_sees_its_socket_and_no_kubelet():
    hidden = settings("/srv/kubelet", "/run/k0s/containerd.sock", nri=True)["InaccessiblePaths"]
    assert {"/srv/kubelet", "/var/lib/k0s", "/run/k0s"} <= set(hidden)
    assert "/run/nri" not in hidden


def test_a_path_stays_text():
    unit = settings('/my "$k0s" 5%/kubelet', "/run/k0s/containerd.sock", data_dir='/my "$k0s" 5%')
    assert unit["BindReadOnlyPaths"] == ['/my "$k0s" 5%%/kubelet/pod-resources']
    assert '/my "$$k0s" 5%%' in unit["ExecStartPre"]
    with pytest.raises(GpunodeError, match="control character"):
        settings("/a\nUser=x", "/run/k0s/containerd.sock")


def test_the_folder_of_the_nri_socket_is_not_hidden():
    facts = {"kubelet": {"root": "/var/lib/kubelet"}, "runtime": {"socket": "/run/crio/crio.sock"}}
    text = unit_sandbox(facts, nri=True, nri_socket="/var/run/crio/nri.sock")
    assert "-/run/containerd" in text
    assert "-/run/crio" not in text
