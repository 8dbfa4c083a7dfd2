"""Detection on real files in a temporary folder. Only systemctl is a stand-in."""

import os
import time

import pytest

from ansible_collections.gpunode.k8s.plugins.module_utils.host import systemd
from ansible_collections.gpunode.k8s.plugins.module_utils.runtime.distributions import rancher
from ansible_collections.gpunode.k8s.plugins.module_utils.runtime.distributions.detection import DISTRIBUTIONS
from ansible_collections.gpunode.k8s.plugins.module_utils.runtime.distributions.rancher import Startup


class Host:
    def __init__(self, root):
        self.root, self.data, self.units = root, root / "data", {}

    def write(self, path, text=""):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text(text)
        return self.root / path

    def program(self, path, output):
        self.write(path, f"#!/bin/sh\necho '{output}'\n").chmod(0o755)

    def install(self, unit, arguments, state="active", enablement="enabled", release="1.33.4"):
        name = unit.partition("-")[0]
        self.program(name, f"{name} version v{release}+{name}1")
        self.write(f"units/{unit}.service")
        self.units[f"{unit}.service"] = (
            f"ActiveState={state}\nUnitFileState={enablement}\n"
            f"ExecStart={{ path={self.root / name} ; argv[]={name} {arguments} ; ignore_errors=no }}\n"
            f'Environment={name.upper()}_DATA_DIR={self.data} "NOTE=a b"\n'
            f"EnvironmentFiles={self.root}/env (ignore_errors=yes)\n"
            f"EnvironmentFiles={self.root}/none (ignore_errors=yes)\n"
        )


@pytest.fixture
def host(tmp_path, monkeypatch):
    host = Host(tmp_path)
    monkeypatch.setattr(rancher, "UNIT_DIRECTORYS", [tmp_path / "units"])
    monkeypatch.setattr(rancher, "CONFIG_ROOT", tmp_path / "etc")
    monkeypatch.setattr(rancher, "SEARCHED_FIRST", [f"{tmp_path}/operator"])
    monkeypatch.setattr(systemd, "show", lambda unit, *names: host.units[unit])
    monkeypatch.setattr(rancher, "SOCKET", str(tmp_path / "containerd.sock"))
    monkeypatch.setattr(systemd, "started_at", lambda _: time.time() + 60)
    return host


def test_a_server(host):
    host.install("k3s", "server")
    host.write("data/agent/kubelet.kubeconfig")
    host.program("data/data/current/bin/containerd", "containerd github.com/k3s-io/containerd/v2 v2.0.5-k3s2")
    admin = host.write("etc/k3s/k3s.yaml")

    kubelet, runtime = DISTRIBUTIONS["k3s"](False)

    assert (kubelet.version, kubelet.running, kubelet.joined) == ("1.33.4", True, True)
    assert (kubelet.admin_kubeconfig, kubelet.node_name) == (str(admin), None)
    assert (runtime.version, runtime.unit, runtime.distribution) == ("2.0.5", "k3s.service", "k3s")
    assert runtime.config == f"{host.data}/agent/etc/containerd/config.toml"
    assert DISTRIBUTIONS["rke2"](False) is None


def test_flags_beat_drop_ins_which_beat_the_file_which_beats_the_environment(host):
    host.install("k3s-gpu", "agent $MORE")
    names = []
    for path, text in [
        ("env", "# K3S_NODE_NAME=no\nK3S_NODE_NAME='Env'\r\n"),
        ("etc/k3s/config.yaml", "node-name: file"),
        ("etc/k3s/config.yaml.d/50-rancher.yaml", '{"node-name": "drop-in"}'),
        ("etc/k3s/config.yaml.d/60.yaml.bak", "node-name: backup"),
        ("env", 'MORE="--with-node-id --node-name flag"'),
        ("etc/node/id", "0a1b2c3d\n"),
    ]:
        host.write(path, text)
        names.append(DISTRIBUTIONS["k3s"](False)[0].node_name)
    assert names == ["env", "file", "drop-in", "drop-in", "flag", "flag-0a1b2c3d"]


@pytest.mark.parametrize(("key", "root"), [("kubelet-arg+", "/k"), ("kubelet-arg", "/var/lib/kubelet")])
def test_a_drop_in_appends_to_a_list_or_replaces_it(host, key, root):
    host.install("k3s", f"agent -c {host.root}/own.yaml -d /srv/k3s")
    host.write("own.yaml", "kubelet-arg: [root-dir=/k]")
    host.write("own.yaml.d/a.yml", f"{key}: hostname-override=other")

    kubelet, runtime = DISTRIBUTIONS["k3s"](False)

    assert (kubelet.root, kubelet.node_name, runtime.data_dir) == (root, "other", "/srv/k3s")


def test_of_two_roles_the_one_in_use_counts(host):
    host.install("rke2-agent", "agent", "inactive", "disabled")
    host.install("rke2-server", "server", "inactive")
    assert DISTRIBUTIONS["rke2"](False)[0].unit == "rke2-server.service"
    host.install("rke2-agent", "agent", "activating", "disabled")
    host.write("etc/rke2/rke2.yaml")
    kubelet, _ = DISTRIBUTIONS["rke2"](False)
    assert (kubelet.unit, kubelet.admin_kubeconfig) == ("rke2-agent.service", None)


@pytest.mark.parametrize(
    ("release", "containerd"), [("1.31.5", "1.7"), ("1.31.6", "2.0"), ("1.32.1", "1.7"), ("1.32.2", "2.0")]
)
def test_a_machine_image_has_the_containerd_of_its_release(host, release, containerd):
    host.install("rke2-agent", "agent", "inactive", "disabled", release)

    kubelet, runtime = DISTRIBUTIONS["rke2"](False)

    assert (kubelet.joined, kubelet.running, runtime.running) == (False, False, False)
    assert runtime.version == containerd


def test_one_that_was_given_up_counts_only_when_named(host):
    host.install("k3s", "server", "inactive", "disabled")
    host.write("data/agent/kubelet.kubeconfig")
    assert DISTRIBUTIONS["k3s"](False) is None
    assert DISTRIBUTIONS["k3s"](True)[0].joined
    (host.root / "k3s").unlink()
    assert DISTRIBUTIONS["k3s"](True) is None


def test_other_runtimes(host):
    host.install("k3s", f"server --container-runtime-endpoint=unix://{host.root}/crio.sock")
    kubelet, runtime = DISTRIBUTIONS["k3s"](False)
    assert (kubelet.runtime_socket, runtime) == (f"{host.root}/crio.sock", None)
    host.install("k3s", "server --docker")
    assert DISTRIBUTIONS["k3s"](False)[1].name == "docker"
    host.install("k3s", "server --docker=false --disable-agent")
    kubelet, runtime = DISTRIBUTIONS["k3s"](False)
    assert (kubelet.running, runtime) == (False, None)


def test_what_the_next_start_finds(host):
    host.install("k3s", "server")
    host.program("bin/nvidia-container-runtime", "")
    host.write("env", f"PATH={host.root}/bin")
    host.write("etc/k3s/config.yaml", "default-runtime: crun")
    ours = host.write("etc/k3s/config.yaml.d/99-gpunode.yaml", "default-runtime: nvidia")
    toolkit = f"{host.root}/bin/nvidia-container-runtime"
    assert Startup.read("k3s", "k3s.service") == Startup(
        [f"{host.root}/operator", f"{host.root}/bin"], toolkit, str(ours), "crun", None
    )

    later = host.write("etc/k3s/config.yaml.d/site.yaml", "default-runtime: crun")
    assert Startup.read("k3s", "k3s.service").overruled_by == f"default-runtime in {later}"
    host.install("k3s", "server --default-runtime crun")
    assert "the flag --default-runtime=crun" in Startup.read("k3s", "k3s.service").overruled_by


def test_the_operators_toolkit_is_found_before_the_one_on_the_path(host):
    host.install("k3s", "server")
    host.write("env", f"PATH={host.root}/bin")
    for folder in ("bin", "operator"):
        host.program(f"{folder}/nvidia-container-runtime", "")
    found = Startup.read("k3s", "k3s.service").toolkit_runtime
    assert found == f"{host.root}/operator/nvidia-container-runtime"


def test_a_list_item_that_pyyaml_wrapped_is_one_item(host):
    host.install("k3s", "server")
    eviction = "eviction-hard=memory.available<500Mi, nodefs.available<5%, imagefs.available<5%,"
    host.write(
        "etc/k3s/config.yaml", f"kubelet-arg:\n- {eviction}\n  pid.available<10%\n- root-dir=/data/k\n"
    )
    values = [setting.value for setting in rancher.load("k3s", "k3s.service").settings("kubelet-arg")]
    assert values == [f"{eviction} pid.available<10%", "root-dir=/data/k"]
    assert DISTRIBUTIONS["k3s"](False)[0].root == "/data/k"


def test_the_admins_files_that_are_newer_than_the_start_are_untried(host):
    host.install("k3s", "server")
    host.write("etc/k3s/config.yaml")
    later = [host.write(f"etc/k3s/config.yaml.d/{name}.yaml") for name in ("site", "99-gpunode")]
    for path in later:
        os.utime(path, (0, time.time() + 120))
    assert Startup.read("k3s", "k3s.service").untried == [str(later[0])]
    host.install("k3s", "server", state="inactive")
    assert Startup.read("k3s", "k3s.service").untried == []
