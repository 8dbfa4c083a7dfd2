from pathlib import Path

import pytest

from ansible_collections.gpunode.k8s.plugins.module_utils.runtime.crio.node import CrioFiles, DropIn
from ansible_collections.gpunode.k8s.plugins.plugin_utils.runtime_config.contract import DesiredConfig
from ansible_collections.gpunode.k8s.plugins.plugin_utils.runtime_config.crio.effective import release_of
from ansible_collections.gpunode.k8s.plugins.plugin_utils.runtime_config.crio.planner import CrioInputs, plan


class Folder:
    """A stand-in for /etc/crio, with plans carried out on it."""

    def __init__(self, path):
        self.path = path
        self.drop_ins = path / "crio.conf.d"
        self.ours = self.drop_ins / "99-gpunode.conf"

    def write(self, name, text):
        """Write a drop-in, or with the name crio.conf the root file."""
        path = (self.path if name == "crio.conf" else self.drop_ins) / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode("utf-8", "surrogateescape") if isinstance(text, str) else text)

    def contents(self):
        return {path: path.read_bytes() for path in self.path.rglob("*") if path.is_file()}

    def files(self):
        return CrioFiles.read(str(self.path / "crio.conf"), str(self.drop_ins))

    def run(self, version="1.34", flags=None, on_path=None, **wanted):
        node = CrioInputs(self.files(), flags or {}, release_of(version), on_path or {})
        result = plan(node, DesiredConfig(**wanted))
        if result.text != node.ours:
            DropIn(node.files.ours, node.ours, result.text).make()
        return result


@pytest.fixture
def etc(tmp_path):
    (tmp_path / "crio").mkdir()
    return Folder(tmp_path / "crio")


@pytest.fixture
def packaged(etc):
    """With the handlers of upstream's packages."""
    etc.write("10-crio.conf", (Path(__file__).parents[2] / "lab/files/crio/10-crio.conf").read_text())
    return etc
