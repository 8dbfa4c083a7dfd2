"""From variables and options to a plan, and from the daemon's answer to a restart."""

from dataclasses import replace

import pytest
from unit.runtimes import FakeContainerd
from unit.tasks import make_task

from ansible_collections.gpunode.k8s.plugins.action.containerd_config import ActionModule
from ansible_collections.gpunode.k8s.plugins.module_utils.base.errors import GpunodeError
from ansible_collections.gpunode.k8s.plugins.module_utils.runtime.containerd.node import (
    ContainerdInstallation,
    uses_cgroupfs,
)
from ansible_collections.gpunode.k8s.plugins.module_utils.runtime.discovery import Runtime
from ansible_collections.gpunode.k8s.plugins.module_utils.runtime.live import Live
from ansible_collections.gpunode.k8s.plugins.plugin_utils.runtime_config.containerd.backend import (
    ContainerdBackend,
)
from ansible_collections.gpunode.k8s.plugins.plugin_utils.runtime_config.contract import (
    DesiredConfig,
    from_options,
    from_variables,
)
from ansible_collections.gpunode.k8s.plugins.plugin_utils.settings import variables

HANDLER = {"BinaryName": "", "SystemdCgroup": False}
LIVE = Live(True, ["/var/run/cdi"], "nvidia", {"runc": HANDLER, "nvidia": HANDLER}, ["/run/nri/nri.sock"])
EVERYTHING = DesiredConfig(
    cdi=True, nri=True, nvidia_runtime=True, nvidia_binary=None, nvidia_default=True, nri_validator=True
)

pytestmark = pytest.mark.usefixtures("no_turns")


class Node(FakeContainerd):
    def __init__(self, etc, live, **found):
        runtime = Runtime("containerd", None, "containerd", "containerd", str(etc.root))
        super().__init__(runtime, **{"version": "1.7.24", "live": live, **found})


@pytest.mark.parametrize(
    "stale",
    [
        {"cdi": False},
        {"spec_dirs": ["/etc/cdi"]},
        {"sockets": []},
        {"untyped": ["nvidia"]},
        {"default_runtime": "runc"},
        {"handlers": {"runc": HANDLER}},
        {"handlers": {"nvidia": {**HANDLER, "SystemdCgroup": True}}},
    ],
)
def test_a_daemon_that_runs_an_older_config_is_restarted(etc, stale):
    assert Node(etc, LIVE).ensure(EVERYTHING).restarted
    assert not Node(etc, LIVE).ensure(EVERYTHING).changed
    outcome = Node(etc, replace(LIVE, **stale)).ensure(EVERYTHING)
    assert (outcome.changed, outcome.restarted, outcome.diff) == (True, True, [])


def test_a_config_that_the_binary_rejects_is_not_ok_although_nothing_has_to_change(etc):
    Node(etc, LIVE).ensure(EVERYTHING)
    assert Node(etc, LIVE).observe().problems == []
    node = Node(etc, LIVE, rejection="invalid plugin key")
    with pytest.raises(GpunodeError, match="invalid plugin key"):
        node.ensure(EVERYTHING)
    assert node.observe().problems[0].endswith("invalid plugin key")


def test_a_handler_that_cannot_start_a_pod_is_observed_in_the_config_and_in_the_daemon(etc):
    assert Node(etc, replace(LIVE, untyped=["nvidia"])).observe().problems == [
        "The runtime runs with no runtime_type in the handler nvidia. Run site.yml."
    ]
    etc.write('version = 3\n[plugins."io.containerd.cri.v1.runtime".containerd.runtimes.nvidia]\n')
    (problem,) = Node(etc, LIVE, version="2.1.9").observe().problems
    assert f"runtimes.nvidia.runtime_type in {etc.root}" in problem


@pytest.mark.parametrize(("folder", "found"), [("/usr/local/nvidia/toolkit", ["nvidia"]), ("/usr/bin", [])])
def test_a_handler_of_the_operators_toolkit_is_observed(etc, folder, found):
    Node(etc, LIVE).ensure(replace(EVERYTHING, nvidia_binary=f"{folder}/nvidia-container-runtime"))
    assert Node(etc, LIVE).observe().operator_handlers == found


def test_a_missing_program_is_refused_unless_a_dry_run_expects_the_toolkit(etc):
    toolkit = "/usr/bin/nvidia-container-runtime"
    wanted = replace(EVERYTHING, nvidia_binary=toolkit)
    Node(etc, LIVE).ensure(wanted)
    node = Node(etc, LIVE, missing=[toolkit])
    assert "is not a program on the node" in node.observe().problems[0]
    with pytest.raises(GpunodeError, match=f"runs {toolkit}, which is not a program.*config.toml"):
        node.ensure(wanted)
    node.check_mode = True
    assert "nvidia" in node.ensure(wanted).runtimes
    node.check_mode = False
    assert node.ensure(EVERYTHING).diff, "without the toolkit, our handler becomes a plain one"


SYSTEMD_NVIDIA = """version = 3
[plugins."io.containerd.cri.v1.runtime".containerd.runtimes.nvidia]
runtime_type = "io.containerd.runc.v2"
options.SystemdCgroup = true
"""


def test_systemd_cgroups_for_nvidia_alone_are_refused_only_where_the_kubelet_uses_cgroupfs(etc):
    etc.write(SYSTEMD_NVIDIA)
    wanted = replace(EVERYTHING, nvidia_default=False)
    node = Node(etc, LIVE, version="2.1.9")
    assert "differ in SystemdCgroup" in node.ensure(wanted).warnings[0]
    assert node.observe().problems == []
    node = Node(etc, LIVE, version="2.1.9", cgroupfs=True)
    with pytest.raises(GpunodeError, match=f"SystemdCgroup in {etc.root}"):
        node.ensure(wanted)
    assert "cgroupfs" in node.observe().problems[0]


@pytest.mark.parametrize(
    ("cgroups", "expected"),
    [
        ([], False),
        (["kubepods/burstable/pod1"], True),
        (["memory/kubepods/pod1"], True),
        (["kubepods.slice/kubepods-pod1.slice"], False),
        (["kubepods/pod1", "kubepods.slice/kubepods-pod2.slice"], False),
    ],
)
def test_the_pods_cgroups_tell_the_kubelets_driver(tmp_path, cgroups, expected):
    for name in cgroups:
        (tmp_path / name).mkdir(parents=True)
    assert uses_cgroupfs(tmp_path) is expected


def test_a_version_without_a_patch_level_takes_the_binarys(etc):
    etc.write('version = 2\nimports = ["new.toml"]\n')
    etc.write("version = 4\n", "new.toml")
    reading = Node(etc, LIVE, version="2.3.5").read(ContainerdInstallation(str(etc.root), version="2.3"))
    assert ContainerdBackend.parse(make_task(), reading).release == (2, 3, 5)


def test_the_legacy_mode_leaves_cdi_on(etc):
    node = Node(etc, LIVE)
    node.ensure(EVERYTHING)
    outcome = node.ensure(replace(EVERYTHING, cdi=None))
    assert (outcome.cdi, outcome.changed) == (True, False)


def test_only_what_both_the_config_and_the_daemon_have_is_observed(etc):
    def seen(live):
        outcome = Node(etc, live).observe()
        return outcome.cdi, outcome.nri, outcome.runtimes

    assert seen(LIVE) == (False, False, ["runc"])
    assert etc.contents() == {}
    Node(etc, LIVE).ensure(EVERYTHING)
    assert seen(LIVE) == (True, True, ["nvidia", "runc"])
    assert seen(Live(False, [], "runc", {"runc": HANDLER}, [])) == (False, False, ["runc"])


@pytest.mark.parametrize(
    ("given", "handler"),
    [
        ({}, True),
        ({"container_runtime_nvidia_handler": "false"}, False),
        ({"gpunode_nri_enabled": "true"}, None),
        ({"gpunode_nri_enabled": True, "container_runtime_nvidia_handler": True}, True),
        ({"gpunode_nri_enabled": True, "container_runtime_nvidia_default": True}, True),
    ],
)
def test_the_handler_is_added_unless_nri_takes_its_place(given, handler):
    assert from_variables(variables.check_values(given, variables.declared()), None).nvidia_runtime is handler


def test_no_variable_takes_cdi_back():
    values = variables.check_values({"gpunode_cdi_enabled": False}, variables.declared())
    assert from_variables(values, None).cdi is None


def with_options(**given):
    return from_options(
        {name: spec.get("default") for name, spec in ActionModule.argument_spec.items()} | given
    )


@pytest.mark.parametrize(("given", "cdi"), [(True, True), ("yes", True), ("false", False), ("keep", None)])
def test_the_forms_of_the_option_cdi(given, cdi):
    assert with_options(cdi=given).cdi is cdi


@pytest.mark.parametrize(
    "given", [{"cdi": "maybe"}, {"nvidia_binary": "runc"}, {"nvidia_default": True, "nvidia_runtime": False}]
)
def test_a_wrong_option_is_refused_by_name(given):
    with pytest.raises(GpunodeError, match=next(iter(given))):
        with_options(**given)
