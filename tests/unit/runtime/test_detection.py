"""The choice among what the finders report. The lab's scenarios cover the finders."""

from dataclasses import replace

import pytest

from ansible_collections.gpunode.k8s.plugins.module_utils.runtime import discovery
from ansible_collections.gpunode.k8s.plugins.module_utils.runtime.discovery import SOCKETS, Kubelet, Runtime
from ansible_collections.gpunode.k8s.plugins.module_utils.runtime.distributions import detection

KUBELET = Kubelet("1.34.1", True, None, SOCKETS["containerd"])
STOPPED = replace(KUBELET, running=False)
UNJOINED = replace(STOPPED, joined=False)
CONTAINERD = Runtime("containerd", "2.1.9", "/usr/bin/containerd", "containerd.service", None)
CRIO = Runtime("crio", "1.34.1", "/usr/bin/crio", "crio.service", None, SOCKETS["crio"])
BUNDLED = replace(CONTAINERD, unit="k3s.service", socket="/run/k3s/containerd.sock", distribution="k3s")


@pytest.fixture
def detect(monkeypatch):
    def on(choice="auto", kubelet=None, runtimes=(), **distributions):
        answering = {runtime.socket: runtime for runtime in runtimes if runtime.running}
        monkeypatch.setattr(discovery, "find_kubelet", lambda: kubelet)
        monkeypatch.setattr(discovery, "find_runtime", answering.get)
        monkeypatch.setattr(discovery, "installed_runtime", {r.name: r for r in runtimes}.get)
        for name in detection.DISTRIBUTIONS:
            found = distributions.get(name)
            monkeypatch.setitem(detection.DISTRIBUTIONS, name, lambda _, f=found: f and (f, BUNDLED))
        return detection.detect(choice)

    return on


def test_the_kubelets_endpoint_decides_between_two_running_runtimes(detect):
    on_crio = replace(KUBELET, runtime_socket=SOCKETS["crio"])
    assert detect(kubelet=on_crio, runtimes=[CONTAINERD, CRIO]).runtime == CRIO
    assert detect(kubelet=KUBELET, runtimes=[CONTAINERD, CRIO]).runtime == CONTAINERD


def test_a_joined_kubelet_is_never_given_another_runtime(detect, monkeypatch, tmp_path):
    monkeypatch.setattr(detection.rollout, "PENDING_DIRECTORY", tmp_path)
    assert detect(kubelet=KUBELET, runtimes=[CRIO]).runtime is None
    down = replace(CONTAINERD, running=False)
    found = detect(kubelet=KUBELET, runtimes=[down, CRIO])
    assert found.runtime == down
    assert "systemctl start containerd" in found.doubt
    assert detect("containerd", KUBELET, [down]).doubt is None
    (tmp_path / "containerd.service.pending.json").touch()
    assert detect(kubelet=KUBELET, runtimes=[down]).doubt is None


@pytest.mark.parametrize(
    ("kubelet", "k3s", "runtime"),
    [
        (KUBELET, KUBELET, BUNDLED),
        (STOPPED, KUBELET, BUNDLED),
        (KUBELET, STOPPED, CONTAINERD),
        (UNJOINED, STOPPED, BUNDLED),
        (STOPPED, UNJOINED, CONTAINERD),
        (None, UNJOINED, BUNDLED),
    ],
)
def test_running_beats_joined_which_beats_installed(detect, kubelet, k3s, runtime):
    assert detect(kubelet=kubelet, runtimes=[CONTAINERD], k3s=k3s).runtime == runtime


def test_a_tie_is_left_to_the_variable(detect):
    assert "k3s and rke2" in detect(k3s=STOPPED, rke2=STOPPED).doubt
    assert detect("rke2", k3s=STOPPED, rke2=STOPPED).runtime == BUNDLED
    assert "containerd and CRI-O" in detect(kubelet=UNJOINED, runtimes=[CONTAINERD, CRIO]).doubt
    chosen = detect("crio", kubelet=UNJOINED, runtimes=[CONTAINERD, CRIO])
    assert (chosen.runtime, chosen.doubt) == (CRIO, None)


def test_a_node_that_has_not_joined_takes_its_one_runtime(detect):
    stopped = replace(CRIO, running=False)
    assert detect(kubelet=UNJOINED, runtimes=[stopped]).runtime == stopped
    assert detect(kubelet=UNJOINED, runtimes=[stopped, CONTAINERD]).runtime == CONTAINERD


def test_without_a_kubelet_a_runtime_has_to_be_named(detect):
    assert detect(runtimes=[CONTAINERD]).runtime is None
    named = detect("containerd", runtimes=[CONTAINERD])
    assert (named.runtime, named.kubelet.joined) == (CONTAINERD, False)


@pytest.mark.parametrize("choice", ["crio", "k0s"])
def test_a_choice_that_the_node_lacks_is_named(detect, choice):
    assert f"gpunode_runtime is {choice}" in detect(choice, kubelet=KUBELET, runtimes=[CONTAINERD]).doubt
