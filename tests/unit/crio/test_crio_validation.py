"""A config that CRI-O rejects, or a handler that it drops, is never ok."""

from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import patch

import pytest
from unit.runtimes import FakeRuntime

from ansible_collections.gpunode.k8s.plugins.module_utils.base.errors import GpunodeError
from ansible_collections.gpunode.k8s.plugins.module_utils.runtime import reading
from ansible_collections.gpunode.k8s.plugins.module_utils.runtime.config_files import missing_paths
from ansible_collections.gpunode.k8s.plugins.module_utils.runtime.crio import node
from ansible_collections.gpunode.k8s.plugins.module_utils.runtime.discovery import Runtime
from ansible_collections.gpunode.k8s.plugins.plugin_utils.runtime_config.contract import DesiredConfig

NVIDIA = "[crio.runtime.runtimes.nvidia]\n"
WANTED = DesiredConfig(cdi=True, nri=None, nvidia_runtime=None, nvidia_binary=None, nvidia_default=False)
PROGRAM = """#!/bin/sh
[ "$1" = --version ] && exec echo crio version 1.34.1
! grep -rq invalid "${2#*=}" || { echo the reason >&2; exit 1; }
"""

pytestmark = pytest.mark.usefixtures("no_turns")


class Node(FakeRuntime):
    """With real files, and a script for the binary."""

    def __init__(self, etc):
        self.etc, program = etc, etc.path.parent / "program"
        program.write_text(PROGRAM)
        program.chmod(0o755)
        self.runtime = Runtime("crio", None, str(program), None, None)

    def run(self, work):
        with patch.object(reading, "crio", SimpleNamespace(read=self.read)):
            return super().run(work)

    def read(self, at):
        found = node.read(replace(at, config_dir=str(self.etc.drop_ins)))
        return replace(found, missing=missing_paths(found.files.texts.values()))


def test_a_sound_config_is_ok(etc):
    etc.write("50-site.conf", f'{NVIDIA}runtime_path = "/bin/sh"\n')
    assert not Node(etc).ensure(WANTED).changed
    assert Node(etc).observe().problems == []


@pytest.mark.parametrize(("folder", "found"), [("/usr/local/nvidia/toolkit", ["nvidia"]), ("/usr/bin", [])])
def test_a_handler_of_the_operators_toolkit_is_observed(etc, folder, found):
    etc.write("50-site.conf", f'{NVIDIA}runtime_path = "{folder}/nvidia-container-runtime"\n')
    assert Node(etc).observe().operator_handlers == found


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
        Node(etc).ensure(WANTED)
    (problem,) = Node(etc).observe().problems
    assert message in problem
