"""A config that CRI-O rejects, or a handler that it drops, is never ok."""

import pytest

from ansible_collections.gpunode.k8s.plugins.module_utils.base.errors import GpunodeError
from ansible_collections.gpunode.k8s.plugins.module_utils.runtime.config_files import missing_paths
from ansible_collections.gpunode.k8s.plugins.module_utils.runtime.crio import node
from ansible_collections.gpunode.k8s.plugins.module_utils.runtime.crio.binary import Binary
from ansible_collections.gpunode.k8s.plugins.plugin_utils.runtime_config.contract import Wanted
from ansible_collections.gpunode.k8s.plugins.plugin_utils.runtime_config.crio import backend

NVIDIA = "[crio.runtime.runtimes.nvidia]\n"
WANTED = Wanted(cdi=True, nri=None, handler=None, handler_binary=None, default=False)
RUNTIME = {"executable": None, "unit": None, "socket": None}
PROGRAM = """#!/bin/sh
[ "$1" = --version ] && exec echo crio version 1.34.1
! grep -rq invalid "${2#*=}" || { echo the reason >&2; exit 1; }
"""

pytestmark = pytest.mark.usefixtures("no_turns")


class Node:
    """Stands in for the action, with real files and a script for the binary."""

    check_mode = False

    def __init__(self, etc):
        self.etc, program = etc, etc.path.parent / "program"
        program.write_text(PROGRAM)
        program.chmod(0o755)
        self.binary = Binary(str(program))

    def on_node_unlogged(self, _, order=None, **__):
        if order:
            return node.apply(node.Order.unpack(order), self.binary, None, check_mode=False)
        found = node.survey(None, str(self.etc.drop_ins), self.binary, None)
        return {**found, "missing": missing_paths(self.etc.files().texts.values())}


def test_a_sound_config_is_ok(etc):
    etc.write("50-site.conf", f'{NVIDIA}runtime_path = "/bin/sh"\n')
    assert not backend.ensure(Node(etc), RUNTIME, WANTED).changed
    assert backend.observe(Node(etc), RUNTIME).problems == []


@pytest.mark.parametrize(("folder", "found"), [("/usr/local/nvidia/toolkit", ["nvidia"]), ("/usr/bin", [])])
def test_a_handler_of_the_operators_toolkit_is_observed(etc, folder, found):
    etc.write("50-site.conf", f'{NVIDIA}runtime_path = "{folder}/nvidia-container-runtime"\n')
    assert backend.observe(Node(etc), RUNTIME).operator_handlers == found


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[crio.runtime]\nlog_level = "invalid"', "CRI-O rejects its config"),
        ('[crio.runtime]\ndefault_runtime = "none"', "50-site.conf names the default runtime"),
        (NVIDIA, "50-site.conf has no runtime_path"),
        (f'{NVIDIA}runtime_path = "/bin/sh"\nruntime_type = "runc"', "50-site.conf has a runtime_type"),
        (f'{NVIDIA}runtime_path = "/opt/gone"', "runs /opt/gone, which is not a program"),
        (f'{NVIDIA}runtime_path = "/bin/sh"\nmonitor_path = "/opt/gone"', "runs /opt/gone"),
    ],
)
def test_a_fault_is_refused_and_observed_although_nothing_has_to_change(etc, text, message):
    etc.write("50-site.conf", text)
    with pytest.raises(GpunodeError, match=message):
        backend.ensure(Node(etc), RUNTIME, WANTED)
    (problem,) = backend.observe(Node(etc), RUNTIME).problems
    assert message in problem
