"""The nvidia handler, NRI's socket, and configs that other tools write."""

import tomllib

import pytest

from ansible_collections.gpunode.k8s.plugins.module_utils.base.errors import GpunodeError

CRI, NRI = 'plugins."io.containerd.grpc.v1.cri"', 'plugins."io.containerd.nri.v1.nri"'
NVIDIA = "/usr/bin/nvidia-container-runtime"
CRUN = f"""version = 2
[{CRI}.containerd]
default_runtime_name = "crun"  # it starts faster
[{CRI}.containerd.runtimes.crun]
runtime_type = "io.containerd.runc.v2"
[{CRI}.containerd.runtimes.crun.options]
BinaryName = "/usr/bin/crun"
SystemdCgroup = false
"""
KUBESPRAY = f"""version = 2
oom_score = 0
[{CRI}.containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
base_runtime_spec = "/etc/containerd/cri-base.json"
[{CRI}.containerd.runtimes.runc.options]
systemdCgroup = true
binaryName = "/usr/local/bin/runc"
"""
NVIDIA_CTK = f"""version = 2
[{CRI}]
enable_cdi = false
[{CRI}.containerd.runtimes.nvidia]
runtime_type = "io.containerd.runc.v2"
options = {{ BinaryName = "/opt/nvidia-container-runtime", SystemdCgroup = false }}
[{CRI}.containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = {{ SystemdCgroup = true }}
"""


def options(plan):
    return plan.after.runtimes["nvidia"]["options"]


@pytest.mark.parametrize("release", ["1.7", "2.1"])
def test_the_handler_runs_the_defaults_binary_until_the_toolkit_arrives(etc, release):
    etc.write(CRUN)
    assert options(etc.run(release, nvidia_default=True, nvidia_binary=None))["BinaryName"] == "/usr/bin/crun"
    arrived = etc.run(release, nvidia_default=True)
    assert arrived.needed.handlers == {"nvidia": {"BinaryName": NVIDIA, "SystemdCgroup": False}}
    assert (arrived.needed.default_runtime, arrived.warnings) == ("nvidia", [])
    assert options(etc.run(release, nvidia_default=True, nvidia_binary=None))["BinaryName"] == "/usr/bin/crun"


def test_the_earlier_default_comes_back_and_has_to_be_confirmed(etc):
    etc.write(CRUN)
    etc.run("1.7", nvidia_default=True)
    undone = etc.run("1.7", nvidia_default=False)
    assert (undone.needed.default_runtime, sorted(undone.after.runtimes)) == ("crun", ["crun", "nvidia"])
    etc.run("1.7", nvidia_default=True)
    assert etc.run("1.7", cdi=False, nvidia_runtime=False).warnings == []
    assert etc.read() == CRUN


@pytest.mark.parametrize("lines", [1, 2], ids=["the default handler", "every handler"])
def test_the_handler_stays_ours_and_follows_a_change_of_the_cgroup_driver(etc, lines):
    etc.write(CRUN)
    etc.run("1.7", nvidia_default=True)
    etc.write(etc.read().replace("SystemdCgroup = false", "SystemdCgroup = true", lines))
    followed = etc.run("1.7", nvidia_default=True)
    assert options(followed)["SystemdCgroup"] is True
    assert (followed.before == followed.after) == (lines == 2)
    assert etc.run("1.7", present=False).warnings == []
    assert etc.read() == CRUN.replace("false", "true")


def test_kubesprays_spelling_is_copied_and_its_variables_are_named_once(etc):
    etc.write(KUBESPRAY)
    first = etc.run("1.7", nri=True, nvidia_runtime=True)
    assert options(first) == {"systemdCgroup": True, "BinaryName": NVIDIA}
    assert first.after.runtimes["nvidia"]["base_runtime_spec"] == "/etc/containerd/cri-base.json"
    assert first.needed.handlers["nvidia"]["SystemdCgroup"] is True
    (warning,) = first.warnings
    assert "Set enable_cdi, nri_enabled, containerd_additional_runtimes in kubespray" in warning
    assert etc.run("1.7", nri=True, nvidia_runtime=True).warnings == []


@pytest.mark.parametrize(("release", "warned"), [("1.7", True), ("2.1", False)])
def test_a_managed_file_is_warned_about_only_if_it_is_edited(etc, release, warned):
    etc.write(f"# Ansible managed\n{CRUN}")
    assert ["another tool writes it" in warning for warning in etc.run(release).warnings] == [True] * warned


def test_nvidia_ctks_drop_in_gets_the_edit_and_keeps_its_handler(etc):
    root = f'version = 2\nimports = ["conf.d/*.toml"]\n[{CRI}]\nenable_cdi = true\n'
    etc.write(root)
    etc.write(NVIDIA_CTK, "conf.d/99-nvidia.toml")
    result = etc.run("1.7", nvidia_runtime=True)
    assert (result.after.cdi, etc.read()) == (True, root)
    assert tomllib.loads(etc.read("conf.d/99-nvidia.toml")) == tomllib.loads(
        NVIDIA_CTK.replace("enable_cdi = false", "enable_cdi = true")
    )
    cgroups, binary = result.warnings
    assert cgroups == "The handlers nvidia and runc differ in SystemdCgroup. Make them agree."
    assert binary.startswith("Your handler nvidia runs /opt/nvidia-container-runtime")


def test_nri_is_confirmed_at_the_admins_socket(etc):
    etc.write(f'version = 2\n[{NRI}]\nsocket_path = "/run/site/nri.sock"\n')
    assert etc.run("1.7").needed.nri_socket is None
    assert etc.run("1.7", nri=True).needed.nri_socket == "/run/site/nri.sock"


def test_an_nri_that_is_closed_to_plugins_is_not_opened(etc):
    etc.write('version = 3\nimports = ["site.toml"]\n')
    etc.write(f"[{NRI}]\ndisable_connections = true\n", "site.toml")
    assert etc.run("2.1").changes == []
    with pytest.raises(GpunodeError, match=r"site\.toml has disable_connections = true"):
        etc.run("2.1", nri=True)
