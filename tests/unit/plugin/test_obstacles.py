"""From what the running runtime says to the GPUs' health."""

from dataclasses import replace

import pytest
from unit.plugin.serving import GPU

from gpunode.agent import planner as planning
from gpunode.cdi_watch import RuntimeWatch, WatchedRuntime, judge
from gpunode.commands.cdi_watch import ObstacleReport
from gpunode.deviceplugin.holders import DeviceManager
from gpunode.health.readings import Observation
from gpunode.module_utils.gpu.inventory import Gpu, Inventory
from gpunode.module_utils.lifecycle.verify.plugin import obstructed
from gpunode.module_utils.plugin_config.model import Config
from gpunode.module_utils.runtime.live import Live
from gpunode.observability.snapshot import summarize

RUNC, TOOLKIT = {"BinaryName": ""}, {"BinaryName": "/usr/bin/nvidia-container-runtime"}
GOOD = Live(True, ["/etc/cdi", "/run/cdi/"], "nvidia", {"runc": RUNC, "nvidia": TOOLKIT}, [])
CDI_OFF = replace(GOOD, cdi=False)


@pytest.fixture
def runtime(tmp_path):
    return WatchedRuntime("containerd", str(tmp_path / "socket"), tmp_path / "default-handler.json")


@pytest.mark.parametrize(
    ("change", "recorded", "causes"),
    [
        ({}, True, []),
        ({"cdi": False}, False, [("cdi_off", "cdi")]),
        ({"spec_dirs": ["/etc/cdi"]}, False, [("cdi_spec_dirs", "cdi")]),
        ({"default_runtime": "runc"}, False, []),
        ({"default_runtime": "runc"}, True, [("default_handler", "toolkit")]),
        ({"handlers": {"runc": RUNC}}, False, [("no_nvidia_handler", "toolkit")]),
        ({"handlers": {"nvidia": {"runtime_path": "/bin/crun"}}}, True, [("no_nvidia_handler", "toolkit")]),
        ({"handlers": {"nvidia": {"runtime_path": "/opt/wrapper"}}}, True, []),
        ({"handlers": {"runc": TOOLKIT}, "default_runtime": "runc"}, True, []),
    ],
)
def test_what_keeps_a_runtime_from_delivering(runtime, change, recorded, causes):
    if recorded:
        runtime.default_record.touch()
    assert [(it.cause, it.affects) for it in judge(runtime, replace(GOOD, **change))] == causes


class Daemon:
    """A runtime whose answer and clock the test sets."""

    def __init__(self, runtime, monkeypatch):
        self.live, self.now, self.asked = None, 0, 0
        monkeypatch.setattr(WatchedRuntime, "ask", lambda _: self._answer())
        self._watch = RuntimeWatch(runtime, lambda: self.now)

    def _answer(self):
        self.asked += 1
        return self.live

    def causes(self, after):
        self.now += after
        return [it.cause for it in self._watch.obstacles()]


def test_containerd_is_asked_when_it_restarts_and_not_in_between(runtime, monkeypatch, tmp_path):
    daemon = Daemon(runtime, monkeypatch)
    daemon.live = GOOD
    assert (daemon.causes(1), daemon.causes(30), daemon.asked) == ([], [], 1)
    (tmp_path / "socket").touch()
    daemon.live = None
    assert daemon.causes(1) == []
    daemon.live = CDI_OFF
    assert daemon.causes(1) == ["cdi_off"]


def test_crio_is_asked_again_since_a_reload_keeps_its_socket(runtime, monkeypatch):
    daemon = Daemon(replace(runtime, name="crio"), monkeypatch)
    daemon.live = GOOD
    assert daemon.causes(1) == []
    daemon.live = replace(GOOD, spec_dirs=[])
    assert daemon.causes(3) == ["cdi_spec_dirs"]


def test_an_answer_outlasts_a_restart_but_not_a_long_silence(runtime, monkeypatch, tmp_path):
    daemon = Daemon(runtime, monkeypatch)
    daemon.live = CDI_OFF
    assert daemon.causes(1) == daemon.causes(50) == ["cdi_off"]
    (tmp_path / "socket").touch()
    daemon.live = None
    assert (daemon.causes(10), daemon.causes(30)) == (["cdi_off"], [])


@pytest.mark.parametrize("name", ["containerd", "crio"])
def test_a_runtime_that_is_down_is_no_obstacle(runtime, name):
    assert RuntimeWatch(replace(runtime, name=name)).obstacles() == []


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setattr(planning, "OBSTACLES", tmp_path / "obstacles.json")
    monkeypatch.setattr(planning, "gaps", lambda *_: {})
    return planning.OBSTACLES


@pytest.fixture
def plugin(file, tmp_path):
    def start(strategy):
        gpus = tuple(Gpu(i, f"GPU-{i}", "A100", i, f"0000:0{i}:00.0", None, None, None, None) for i in (0, 1))
        seen = Observation(Inventory("595", None, gpus))
        sockets = {"kubelet_socket": tmp_path / "k.sock", "pod_resources_socket": tmp_path / "p.sock"}
        config = Config(list_strategies=(strategy,), state_dir=tmp_path, cdi_spec_dirs=(), **sockets)
        planner = planning.Planner(config, DeviceManager(config))
        planner.start(seen)

        def summary():
            planner.update(seen)
            return summarize(planner.state)

        return summary

    return start


def test_the_gpus_are_unhealthy_while_their_own_way_is_blocked(runtime, file, plugin):
    with_cdi, without, report = plugin("cdi-cri"), plugin("volume-mounts"), ObstacleReport(file)
    assert with_cdi()["resources"][GPU] == {"capacity": 2, "allocatable": 2}

    report.update("runtime", judge(runtime, CDI_OFF))
    report.update("driver", [])
    assert with_cdi()["resources"][GPU] == {"capacity": 2, "allocatable": 0}
    assert all("containerd runs with CDI off" in gpu["reason"] for gpu in with_cdi()["gpus"])
    assert without()["resources"][GPU]["allocatable"] == 2

    report.update("runtime", judge(runtime, replace(GOOD, handlers={"runc": RUNC})))
    assert [it()["resources"][GPU]["allocatable"] for it in (with_cdi, without)] == [2, 0]


@pytest.mark.parametrize("text", [None, "", "{", '{"version": 2}', '{"version": 1, "obstacles": [1]}'])
def test_a_missing_or_unreadable_report_takes_no_gpu_away(runtime, file, plugin, text):
    ObstacleReport(file).update("runtime", judge(runtime, CDI_OFF))
    summary = plugin("cdi-cri")
    assert summary()["resources"][GPU]["allocatable"] == 0
    file.unlink()
    if text is not None:
        file.write_text(text)
    assert summary()["resources"][GPU]["allocatable"] == 2


def test_verify_blames_the_runtime_and_not_the_plugin(runtime, file):
    (obstacle,) = judge(runtime, CDI_OFF)
    ObstacleReport(file).update("runtime", [obstacle])
    fault = f"GPU 0 is unhealthy: {obstacle.reason}"
    assert obstructed([fault, "GPU 1 is unhealthy: XID 79"], file) == {fault: "runtime"}
