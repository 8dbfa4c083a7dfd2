"""`gpunode labels` as a process, over simulated GPUs."""

import json
import signal
import subprocess
import sys
import time

import pytest

from gpunode.module_utils.base.files import read_text, write_atomically
from lab.sim import hardware
from lab.wait import wait_until

COMMAND = [sys.executable, "-m", "gpunode", "labels"]
SHARED = "sharing: {timeSlicing: {resources: [{name: nvidia.com/gpu, replicas: 4}]}}\n"


def run(machine, *flags, **environment):
    env = {**machine.env, **environment}
    return subprocess.run(
        [*COMMAND, *flags], env=env, capture_output=True, text=True, timeout=60, check=False
    )


def parse(text):
    return dict(line.removeprefix("nvidia.com/").split("=") for line in text.splitlines())


def read(file):
    return parse(read_text(file) or "")


def wait_for(file, key, value):
    wait_until(f"{key}={value}", lambda: read(file).get(key) == value, timeout=20)


@pytest.fixture
def start():
    started = []

    def start(machine, *flags):
        started.append(
            subprocess.Popen([*COMMAND, *flags], env=machine.env, stderr=subprocess.PIPE, text=True)
        )
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def test_it_prints_sorted_lines_or_json(boot, tmp_path):
    machine, before = boot("hgx"), int(time.time())
    (tmp_path / "type").write_text("Rack Server 9\r\n")
    lines = run(machine, GFD_MACHINE_TYPE_FILE=str(tmp_path / "type")).stdout
    found = parse(lines)
    assert list(found) == sorted(found)
    assert (found["gpu.product"], found["gpu.machine"]) == ("NVIDIA-H100-80GB-HBM3", "Rack-Server-9")
    assert before <= int(found.pop("gfd.timestamp")) <= time.time()
    as_json = run(machine, "--json", "--no-timestamp", f"--machine-type-file={tmp_path}/type").stdout
    assert json.loads(as_json) == {f"nvidia.com/{key}": value for key, value in found.items()}


def test_oneshot_leaves_its_file(boot, tmp_path):
    file = tmp_path / "features.d/gfd"
    assert run(boot("rtx"), "--oneshot", "-o", str(file)).returncode == 0
    assert parse(file.read_text())["gpu.family"] == "ada-lovelace"
    assert (list(file.parent.iterdir()), file.stat().st_mode & 0o777) == ([file], 0o644)


def test_no_driver_is_an_error_unless_told_otherwise(boot):
    machine = boot("rtx")
    hardware.unload_driver(machine.state)
    refused = run(machine)
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "not loaded" in refused.stderr
    assert set(parse(run(machine, GFD_FAIL_ON_INIT_ERROR="false").stdout)) - {"vgpu.present"} == {
        "gfd.timestamp"
    }


def test_it_follows_the_gpus_and_the_config_until_it_is_stopped(boot, start, tmp_path):
    machine, file, config = boot("hgx"), tmp_path / "gfd", tmp_path / "config.yaml"
    config.write_text("version: v1\n")
    process = start(machine, "-o", str(file), "--sleep-interval=50ms", f"--config-file={config}")
    wait_for(file, "gpu.count", "8")
    config.write_text(SHARED)
    wait_for(file, "gpu.replicas", "4")
    write_atomically(config, "sharnig: {}\n")  # An empty file, read meanwhile, would be the last good config.
    assert any("sharnig" in line for line in process.stderr)
    hardware.lose_gpu(machine.state, 3)
    wait_for(file, "gpu.count", "7")
    wait_for(file, "gpu.replicas", "4")
    started = int(parse(file.read_text())["gfd.timestamp"])
    wait_until("the next second", lambda: time.time() >= started + 1)
    process.send_signal(signal.SIGHUP)
    wait_until("a new timestamp", lambda: int(read(file).get("gfd.timestamp", 0)) > started)
    process.terminate()
    assert process.wait(20) == 0
    assert not file.exists()


def test_an_infinite_interval_waits_for_sighup_and_keeps_the_file(boot, start, tmp_path):
    file, config = tmp_path / "gfd", tmp_path / "config.yaml"
    config.write_text("version: v1\n")
    process = start(boot("rtx"), "-o", str(file), "--sleep-interval=infinite", f"--config-file={config}")
    wait_for(file, "gpu.replicas", "1")
    config.write_text(SHARED)
    process.send_signal(signal.SIGHUP)
    wait_for(file, "gpu.replicas", "4")
    process.send_signal(signal.SIGINT)
    assert process.wait(20) == 0
    assert file.exists()
