"""Finding k0s and MicroK8s, over their files and a described systemd."""

import json

import pytest

from ansible_collections.gpunode.k8s.plugins.module_utils.host import processes, systemd
from ansible_collections.gpunode.k8s.plugins.module_utils.host.processes import Process
from ansible_collections.gpunode.k8s.plugins.module_utils.runtime.distributions import k0s, microk8s


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def program(path, output):
    write(path, f"#!/bin/sh\necho '{output}'\n").chmod(0o755)
    return str(path)


@pytest.fixture
def host(tmp_path, monkeypatch):
    class Host:
        data = tmp_path / "data"
        k0s = program(tmp_path / "opt/k0s", json.dumps({"kubernetes": "1.36.2", "containerd": "2.3.4"}))

        def __init__(self):
            self.running = {}

        def install(self, role, flags="", state="inactive"):
            argv = f"{self.k0s} {role} --data-dir {self.data} {flags}"
            start = f"{{ path={self.k0s} ; argv[]={argv} ; ignore_errors=no ; pid=0 }}"
            write(tmp_path / f"units/k0s{role}.service", f"ActiveState={state}\nExecStart={start}\n")

    shown = f'printf "LoadState=loaded\\nActiveState=inactive\\nMainPID=0\\n"; cat {tmp_path}/units/$4; true'
    write(tmp_path / "opt/systemctl", f"#!/bin/sh\n{shown}\n").chmod(0o755)
    host = Host()
    monkeypatch.setattr(systemd, "UNIT_DIRECTORY", tmp_path / "units")
    monkeypatch.setattr(processes, "named", host.running.get)
    monkeypatch.setattr(processes, "listening_on", lambda _: None)
    monkeypatch.setenv("PATH", str(tmp_path / "opt"))
    return host


def test_k0s_without_a_unit_counts_only_when_named(host):
    assert k0s.find(False) is None
    kubelet, runtime = k0s.find(True)
    assert (kubelet.unit, kubelet.root, runtime.running) == (
        "k0sworker.service",
        "/var/lib/k0s/kubelet",
        False,
    )


def test_k0s_that_never_started_has_its_versions_and_flags(host):
    host.install(
        "worker", "--kubelet-root-dir=/srv/kubelet --kubelet-extra-args=--hostname-override=GPU-1 --v=2"
    )
    kubelet, runtime = k0s.find(False)
    assert (kubelet.joined, kubelet.running, kubelet.admin_kubeconfig) == (False, False, None)
    assert (kubelet.version, kubelet.root, kubelet.node_name) == ("1.36.2", "/srv/kubelet", "gpu-1")
    assert (runtime.version, runtime.running, runtime.program) == ("2.3.4", False, host.k0s)


@pytest.mark.parametrize(
    ("flags", "works"),
    [("", False), ("--enable-worker=false", False), ("--enable-worker", True), ("--single=true", True)],
)
def test_a_k0s_controller_needs_a_worker(host, flags, works):
    host.install("controller", flags)
    admin = write(host.data / "pki/admin.conf")
    found = k0s.find(True)
    assert (found is not None, k0s.only_controls()) == (works, not works)
    assert not works or found[0].admin_kubeconfig == str(admin)


def test_the_running_k0s_counts_and_not_the_program_that_replaced_it(host):
    host.install("controller", "--single")
    host.install("worker", state="active")
    write(host.data / "kubelet.conf")
    program(host.data / "bin/containerd", "containerd github.com/containerd/containerd 1.7.34 abc")
    executable = program(host.data / "bin/kubelet", "Kubernetes v1.35.3+k0s")
    host.running["kubelet"] = Process(("kubelet", "--root-dir=/k"), executable, "containerd.service")
    kubelet, runtime = k0s.find(False)
    assert (kubelet.version, kubelet.root, kubelet.running, kubelet.joined) == ("1.35.3", "/k", True, True)
    assert (runtime.version, runtime.running, runtime.unit) == ("1.7.34", True, "k0sworker.service")

    # The new program fails its checks before it unpacks anything.
    host.running.clear()
    runtime = k0s.find(False)[1]
    assert (runtime.version, runtime.running) == ("2.3.4", False)


def test_k0s_with_an_external_runtime(host, monkeypatch):
    monkeypatch.setattr(k0s, "find_runtime", lambda socket: f"at {socket}")
    host.install("worker", "--cri-socket=remote:unix:///run/crio/crio.sock")
    assert k0s.find(False)[1] == "at /run/crio/crio.sock"


@pytest.fixture
def snap(host, tmp_path, monkeypatch):
    monkeypatch.setattr(microk8s, "HOME", tmp_path / "var")
    monkeypatch.setattr(microk8s, "SNAP", tmp_path / "snap")
    monkeypatch.setattr(microk8s, "MANIFEST", write(tmp_path / "snap.yaml", "name: x\nversion: 'v1.33.4'\n"))
    monkeypatch.setattr(microk8s, "find_runtime", lambda socket: f"at {socket}")
    program(tmp_path / "snap/bin/containerd", "containerd github.com/containerd/containerd v1.7.29 abc")
    write(tmp_path / "var/current/args/containerd", "--address ${SNAP_COMMON}/run/containerd.sock\n")
    return tmp_path / "var"


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_microk8s_is_read_from_its_args_files(host, snap, newline):
    lines = [
        "--kubeconfig=${SNAP_DATA}/credentials/kubelet.config",
        '--root-dir="$SNAP_COMMON/var/lib/kubelet"',
        "--container-runtime-endpoint=${SNAP_COMMON}/run/containerd.sock",
        "--hostname-override GPU-2",
        "  # --hostname-override=old",
    ]
    write(snap / "current/args/kubelet", newline.join(lines))
    assert not microk8s.find(False)[0].joined

    write(snap / "current/credentials/kubelet.config")
    admin = write(snap / "current/credentials/client.config")
    host.running["kubelite"] = Process(("kubelite",), "kubelite", None)
    kubelet, runtime = microk8s.find(False)
    assert (kubelet.version, kubelet.node_name, kubelet.running) == ("1.33.4", "gpu-2", True)
    assert (kubelet.root, kubelet.joined) == (f"{snap}/common/var/lib/kubelet", True)
    assert (runtime.version, runtime.socket) == ("1.7.29", f"{snap}/common/run/containerd.sock")
    assert kubelet.admin_kubeconfig == str(admin)

    write(snap / "current/var/lock/clustered.lock")
    assert microk8s.find(False)[0].admin_kubeconfig is None


def test_microk8s_with_an_external_runtime_or_removed(snap):
    write(snap / "current/args/kubelet", "--container-runtime-endpoint=unix:///run/crio/crio.sock\n")
    assert microk8s.find(False)[1] == "at /run/crio/crio.sock"
    microk8s.MANIFEST.unlink()
    assert microk8s.find(True) is None
