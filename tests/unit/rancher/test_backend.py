"""When k3s is restarted, refused or reported, given what its containerd runs with."""

from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import patch

import pytest
from unit.runtimes import FakeContainerd

from ansible_collections.gpunode.k8s.plugins.module_utils.base.errors import GpunodeError
from ansible_collections.gpunode.k8s.plugins.module_utils.runtime.discovery import Runtime
from ansible_collections.gpunode.k8s.plugins.module_utils.runtime.distributions import rancher
from ansible_collections.gpunode.k8s.plugins.module_utils.runtime.live import Live
from ansible_collections.gpunode.k8s.plugins.plugin_utils.runtime_config.contract import DesiredConfig
from lab.flavours.rancher import program

OURS, OPERATORS = "/usr/bin/nvidia-container-runtime", "/usr/local/nvidia/toolkit/nvidia-container-runtime"
USUAL = DesiredConfig(cdi=True, nri=False, nvidia_runtime=True, nvidia_binary=OURS, nvidia_default=False)

pytestmark = pytest.mark.usefixtures("no_turns")


class Node(FakeContainerd):
    """k3s `found` one toolkit when it started, and `finds` one now."""

    def __init__(self, folder, found, finds, ours=OURS):
        config = folder / "config.toml"
        config.write_text(program.render(folder, 2, True, {"nvidia": found}, None))
        self.startup = rancher.Startup(["/usr/bin"], finds, str(folder / "99-gpunode.yaml"), None, None)
        gone = {} if found in (finds, ours) else {"nvidia": found}
        handlers = {"runc": {"BinaryName": ""}, "nvidia": {"BinaryName": found}}
        live = Live(True, ["/run/cdi"], "runc", handlers, [], missing_programs=gone)
        runtime = Runtime("containerd", None, "x", "k3s.service", str(config), distribution="k3s")
        super().__init__(runtime, version="2.4.0", live=live, missing=list(gone.values()))
        self.facts = SimpleNamespace(toolkit_runtime=ours)

    def run(self, work):
        with patch.object(rancher.Startup, "read", lambda *_: self.startup):
            return super().run(work)

    def ensure(self, **changes):
        return super().ensure(replace(USUAL, **changes))

    def problems(self):
        return self.observe().problems


def test_the_product_searches_where_the_stand_in_does():
    assert program.SEARCHED_FIRST.split(":") == rancher.SEARCHED_FIRST


def test_a_converged_node_is_left_alone(tmp_path):
    node = Node(tmp_path, OURS, OURS)
    assert (node.ensure().changed, node.problems()) == (False, [])


def test_the_operators_toolkit_is_refused_where_it_would_hide_ours(tmp_path):
    node = Node(tmp_path, OPERATORS, OPERATORS)
    with pytest.raises(GpunodeError, match="k3s prefers the GPU Operator's toolkit") as raised:
        node.ensure()
    assert node.problems() == [str(raised.value)]
    assert not node.ensure(present=False, cdi=False, nvidia_runtime=False).changed


def test_without_ours_the_operators_toolkit_is_used_with_no_restart(tmp_path):
    node = Node(tmp_path, OPERATORS, OPERATORS, ours=None)
    outcome = node.ensure(nvidia_binary=None)
    assert (outcome.changed, node.problems()) == (False, [])
    assert "the GPU Operator's toolkit" in outcome.warnings[0]


def test_once_the_operators_toolkit_is_deleted_one_restart_finds_ours(tmp_path):
    node = Node(tmp_path, OPERATORS, OURS)
    assert f"runs {OPERATORS}, which is not a program" in node.problems()[0]
    outcome = node.ensure()
    assert (outcome.restarted, outcome.diff, outcome.warnings) == (True, [], [])


def test_a_fault_from_the_template_is_traced_to_it(tmp_path):
    table = "[plugins.'io.containerd.cri.v1.runtime'.containerd.runtimes.own]\nio_type = 'pipe'\n"
    (tmp_path / "config-v3.toml.tmpl").write_text('{{ template "base" . }}\n' + table)
    node = Node(tmp_path, OURS, OURS)
    assert "io_type" in node.problems()[0]
    with pytest.raises(GpunodeError, match=r"io_type.*make the change in \S+config-v3\.toml\.tmpl"):
        node.ensure()
