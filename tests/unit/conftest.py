"""Simulated machines, for the tests that run a program over the real pynvml."""

import ctypes
import importlib.util
import json
import os
import subprocess
import sys
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import pytest

from lab.plays import unlocked
from lab.sim import hardware, nvml, profile

_REPOSITORY = Path(__file__).parents[2]


@dataclass(frozen=True)
class Machine:
    gpus: tuple
    state: Path
    env: dict  # A program that is started with this environment sees the machine's GPUs.


@pytest.fixture(scope="session")
def nvml_library(tmp_path_factory):
    return nvml.build(tmp_path_factory.mktemp("nvml"))


@pytest.fixture
def api(nvml_library, tmp_path, monkeypatch):
    """A private pynvml over a private copy of the library, since both keep state for the process."""
    monkeypatch.setenv("GPUSIM_STATE", str(tmp_path))
    spec = importlib.util.find_spec("pynvml")
    module = importlib.util.module_from_spec(spec)
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "pynvml", module)
        spec.loader.exec_module(module)
    copy = tmp_path / nvml_library.name
    # Under its true SONAME the copy would be handed to every later test that loads NVML by name.
    copy.write_bytes(nvml_library.read_bytes().replace(b"libnvidia-ml.so.1\0", b"libnvidia-xx.so.1\0"))
    module.nvmlLib = ctypes.CDLL(str(copy))
    return module


@pytest.fixture
def boot(nvml_library, tmp_path):
    """Boot a machine of this profile, with the driver loaded."""

    def boot(name):
        described, state = profile.load(name), tmp_path / "machine"
        hardware.power_on(described, state)
        hardware.load_driver(state)
        env = {
            "PATH": os.environ["PATH"],
            "HOME": str(tmp_path),
            "LC_ALL": "C.UTF-8",
            "LD_LIBRARY_PATH": str(nvml_library.parent),
            "GPUSIM_STATE": str(state),
        }
        return Machine(described.gpus, state, env)

    return boot


@pytest.fixture
def no_turns(monkeypatch):
    """For a stand-in of the action, which has no play whose hosts could take turns."""
    turn = "ansible_collections.gpunode.k8s.plugins.plugin_utils.maintenance.turn"
    monkeypatch.setattr(importlib.import_module(turn), "restarting", lambda *_: nullcontext())


@pytest.fixture
def ad_hoc(tmp_path_factory):
    """Run one of the collection's modules through the real `ansible`, and return its result and stderr."""

    def ad_hoc(machine, module, arguments, *flags):
        command = [
            "localhost",
            "-m",
            f"gpunode.k8s.{module}",
            "-e",
            json.dumps(unlocked(tmp_path_factory.mktemp("python"))),
            *flags,
        ]
        if arguments:
            command += ["-a", json.dumps(arguments)]
        done = subprocess.run(
            [sys.executable, "-m", "ansible", "adhoc", *command],
            cwd=_REPOSITORY,
            env={**machine.env, "ANSIBLE_CALLBACK_RESULT_FORMAT": "json"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=120,
            check=False,
        )
        assert " => " in done.stdout, done.stdout + done.stderr
        return {"failed": done.returncode != 0, **json.loads(done.stdout.partition(" => ")[2])}, done.stderr

    return ad_hoc
