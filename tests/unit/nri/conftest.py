"""`gpunode nri` as a process, beside a fake runtime."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest
from unit.nri.fake_runtime import PATIENCE, FakeRuntime, container, pod
from unit.nri.specs import KEY, write_specs

from gpunode.module_utils.nri import status


class Node:
    def __init__(self, folder):
        self.folder = folder
        self.specs, self.config, self.state = folder / "cdi", folder / "config.yaml", folder / "state"
        self.status_file = folder / "run/status.json"
        self.runtime = FakeRuntime(folder / "nri.sock")
        self.process = None
        write_specs(self.specs)

    def launch(self, *flags, **env):
        command = [
            *(sys.executable, "-m", "gpunode", "nri", "--enable-nri-plugin", "--nri-namespace=kube-system"),
            f"--nri-socket={self.runtime.path}",
            f"--cdi-spec-dir={self.specs}",
            f"--config-file={self.config}",
            f"--state-dir={self.state}",
            f"--status-file={self.status_file}",
            f"--kubelet-socket={self.folder}/device-plugins/kubelet.sock",
        ]
        with (self.folder / "log").open("w") as log:
            self.process = subprocess.Popen([*command, *flags], env={"PATH": os.defpath, **env}, stderr=log)

    def start(self, *flags, version="v2.1.4"):
        self.runtime.listen()
        self.launch(*flags)
        self.connect(version=version)
        return self

    def connect(self, pods=(), containers=(), version="v2.1.4"):
        self.runtime.accept()
        self.runtime.configure(version=version)
        assert self.runtime.synchronize(pods, containers).code == 0

    def ask(self, devices, namespace="team", by="p", **has):
        annotated = pod(by, namespace, {f"{KEY}/container.main": devices})
        return self.runtime.create(annotated, container(pod=by, **has))

    def status(self, wanted=lambda found: found.connected):
        """The status, once it is as wanted."""
        deadline = time.monotonic() + PATIENCE
        while not ((found := status.read(self.status_file)) and wanted(found)):
            assert time.monotonic() < deadline, f"{found}\n{self.log}"
            time.sleep(0.01)
        return found

    @property
    def log(self):
        return (self.folder / "log").read_text()


@pytest.fixture
def node():
    # Not tmp_path, which can be too long for a socket.
    with tempfile.TemporaryDirectory() as folder:
        node = Node(Path(folder))
        yield node
        if node.process:
            node.process.kill()
            node.process.wait()
        node.runtime.close()
