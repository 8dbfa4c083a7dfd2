"""The test of a new driver and the wait for the NVLink fabric, over an nvidia-smi that fails."""

import os
from types import SimpleNamespace

import pytest

from ansible_collections.gpunode.k8s.plugins.module_utils.base.errors import GpunodeError
from ansible_collections.gpunode.k8s.plugins.module_utils.driver import fabric


@pytest.fixture(autouse=True)
def failing_smi(tmp_path, monkeypatch):
    smi = tmp_path / "nvidia-smi"
    smi.write_text('#!/bin/sh\necho "$ANSWER"\nexit 255\n')
    smi.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")


def test_a_driver_answers_if_it_lists_a_gpu_beside_a_lost_one(monkeypatch):
    lost = "Unable to determine the device handle for gpu 0000:17:00.0: Unknown Error"
    listed = "GPU 1: NVIDIA H100 80GB HBM3 (UUID: GPU-1)"
    monkeypatch.setenv("ANSWER", f"{lost}\n{listed}")
    fabric.require_answer()

    for answer in (lost, f"{listed}\nSegmentation fault"):
        monkeypatch.setenv("ANSWER", answer)
        with pytest.raises(GpunodeError, match="nvidia-smi fails"):
            fabric.require_answer()


def test_a_lost_gpu_does_not_hold_up_the_others_but_another_failure_does(monkeypatch):
    monkeypatch.setattr(fabric.systemd, "status", lambda unit: SimpleNamespace(active=True))

    monkeypatch.setenv("ANSWER", "Unable to determine the device handle for GPU0000:17:00.0: Unknown Error")
    fabric.wait(0)

    monkeypatch.setenv("ANSWER", "Failed to initialize NVML: Unknown Error")
    with pytest.raises(GpunodeError, match="Failed to initialize NVML"):
        fabric.wait(0)
