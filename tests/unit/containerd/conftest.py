import pytest

from ansible_collections.gpunode.k8s.plugins.module_utils.runtime.containerd.node import Snapshot
from ansible_collections.gpunode.k8s.plugins.plugin_utils.runtime_config.containerd.config_file import (
    ContainerdRelease,
)
from ansible_collections.gpunode.k8s.plugins.plugin_utils.runtime_config.containerd.planner import plan
from ansible_collections.gpunode.k8s.plugins.plugin_utils.runtime_config.contract import DesiredConfig


class Folder:
    """A stand-in for /etc/containerd, with plans carried out on it."""

    def __init__(self, path):
        self.path = path
        self.root = path / "config.toml"

    def write(self, text, name="config.toml"):
        (self.path / name).parent.mkdir(exist_ok=True)
        (self.path / name).write_bytes(text.encode("utf-8", "surrogateescape"))

    def read(self, name="config.toml"):
        return (self.path / name).read_bytes().decode("utf-8", "surrogateescape")

    def contents(self):
        return {path: path.read_bytes() for path in self.path.rglob("*") if path.is_file()}

    def run(self, release, **wanted):
        result = plan(
            Snapshot.take(str(self.root)), ContainerdRelease.parse(release), DesiredConfig(**wanted)
        )
        for change in result.changes:
            change.make()
        return result


@pytest.fixture
def etc(tmp_path):
    (tmp_path / "etc").mkdir()
    return Folder(tmp_path / "etc")
