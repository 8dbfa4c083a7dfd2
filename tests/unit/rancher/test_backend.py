"""When k3s is restarted, refused or reported, given what its containerd runs with."""

from dataclasses import asdict, replace

import pytest

from ansible_collections.gpunode.k8s.plugins.module_utils.base.errors import GpunodeError
from ansible_collections.gpunode.k8s.plugins.module_utils.runtime.containerd.node import Order, survey
from ansible_collections.gpunode.k8s.plugins.module_utils.runtime.distributions.rancher import startup
from ansible_collections.gpunode.k8s.plugins.module_utils.runtime.live import Live
from ansible_collections.gpunode.k8s.plugins.plugin_utils.runtime_config import rancher
from ansible_collections.gpunode.k8s.plugins.plugin_utils.runtime_config.contract import Wanted
from lab.flavours.rancher import program

OURS, OPERATORS = "/usr/bin/nvidia-container-runtime", "/usr/local/nvidia/toolkit/nvidia-container-runtime"
USUAL = Wanted(cdi=True, nri=False, handler=True, handler_binary=OURS, default=False)

pytestmark = pytest.mark.usefixtures("no_turns")


class Node:
    """Stands in for the action. k3s `found` one toolkit when it started, and `finds` one now."""

    check_mode = False

    def __init__(self, folder, found, finds, ours=OURS):
        config = folder / "config.toml"
        config.write_text(program.render(folder, 2, True, {"nvidia": found}, None))
        self.startup = startup.Startup(["/usr/bin"], finds, str(folder / "99-gpunode.yaml"), None, None)
        gone = {} if found in (finds, ours) else {"nvidia": found}
        handlers = {"runc": {"BinaryName": ""}, "nvidia": {"BinaryName": found}}
        live = Live(True, ["/run/cdi"], "runc", handlers, [], missing_programs=gone)
        self.found = {"version": "2.4.0", "live": asdict(live), "missing": list(gone.values())}
        self.task_vars = {"ansible_facts": {"gpunode": {"toolkit_runtime": ours}}}
        names = dict.fromkeys(("unit", "executable", "socket", "data_dir"), "x")
        self.runtime = {"distribution": "k3s", "config": str(config), "running": True, **names}

    def on_node(self, _, **__):
        return {"startup": asdict(self.startup), "unpacked": True}

    def on_node_unlogged(self, _, path, imports=(), order=None, **__):
        if order:
            return {"restarted": Order.unpack(order).restart}
        return {**survey(path, imports, None, None), **self.found}

    def ensure(self, **changes):
        return rancher.ensure(self, self.runtime, replace(USUAL, **changes))

    def problems(self):
        return rancher.observe(self, self.runtime).problems


def test_the_product_searches_where_the_stand_in_does():
    assert program.SEARCHED_FIRST.split(":") == startup.SEARCHED_FIRST


def test_a_converged_node_is_left_alone(tmp_path):
    node = Node(tmp_path, OURS, OURS)
    assert (node.ensure().changed, node.problems()) == (False, [])


def test_the_operators_toolkit_is_refused_where_it_would_hide_ours(tmp_path):
    node = Node(tmp_path, OPERATORS, OPERATORS)
    with pytest.raises(GpunodeError, match="k3s prefers the GPU Operator's toolkit") as raised:
        node.ensure()
    assert node.problems() == [str(raised.value)]
    assert not node.ensure(present=False, cdi=False, handler=False).changed


def test_without_ours_the_operators_toolkit_is_used_with_no_restart(tmp_path):
    node = Node(tmp_path, OPERATORS, OPERATORS, ours=None)
    outcome = node.ensure(handler_binary=None)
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
