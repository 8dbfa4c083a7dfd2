"""`gpunode boot`: what the kubelet waits for, and the plugin that serves until a pod can."""

import json
import os
import re
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from unit.plugin.conftest import end
from unit.plugin.fake_kubelet import PATIENCE
from unit.plugin.fake_pod_resources import FakePodResources
from unit.plugin.serving import GPU, replace

from gpunode import boot
from gpunode.agent.planner import Planner
from gpunode.deviceplugin.endpoint import Endpoint
from gpunode.deviceplugin.holders import DeviceManager
from gpunode.module_utils.plugin_config.model import Config
from lab.sim import faults
from lab.wait import wait_until

READY = "The device plugin is ready for the kubelet."
OFF = "ActiveState=inactive SubState=dead NRestarts=0 Job="
QUEUED = "ActiveState=inactive SubState=dead NRestarts=0 Job=71"


@pytest.fixture
def unit_is(folder, monkeypatch):
    """Sets what `systemctl show` prints. Its calls are listed in the file `calls`."""
    script = f'#!/bin/sh\ncd "{folder}"\necho "$@" >> calls\ntr " " "\\n" < unit\n'
    replace(folder / "bin/systemctl", script).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}/bin:{os.environ['PATH']}")
    replace(folder / "unit", QUEUED)
    return lambda text: replace(folder / "unit", text)


@pytest.fixture
def wait(folder, kubelet, unit_is, capsys, monkeypatch):
    def wait(fallback=None):
        boot.prepare(folder / "state", kubelet.socket, folder, fallback)
        return capsys.readouterr().out.strip()

    monkeypatch.setattr(boot, "_KUBELET_SECONDS", 0)
    return wait


def hold(folder, id, *, deleted=False):
    entry = {"PodUID": "uid", "ResourceName": GPU, "DeviceIDs": {"0": [id]}}
    checkpoint = folder / "device-plugins/kubelet_internal_checkpoint"
    replace(checkpoint, json.dumps({"Data": {"PodDeviceEntries": [entry]}}))
    if not deleted:
        (folder / "pods/uid").mkdir(parents=True)


def test_it_waits_for_a_late_plugin_and_for_the_late_gpu_of_a_pod(a100, folder, serve, notified, wait):
    hold(folder, f"{a100.gpus[2].uuid}::1")
    faults.hang(a100.state, 2)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(wait)
        serve(a100)
        notified("no answer within")
        assert not waiting.done()

        faults.wake(a100.state, 2)

        assert waiting.result(PATIENCE) == READY


@pytest.fixture
def a100(boot):
    return boot("a100")


@pytest.mark.parametrize("deleted", [False, True])
def test_a_gpu_that_never_comes_is_given_up_and_a_deleted_pods_is_not_awaited(
    a100, folder, serve, wait, monkeypatch, deleted
):
    monkeypatch.setattr(boot, "DEVICE_SECONDS", 1)
    hold(folder, "GPU-gone", deleted=deleted)
    serve(a100)

    assert (READY if deleted else "has no healthy GPU-gone") in wait()


@pytest.mark.parametrize(
    ("state", "verdict"),
    [
        (OFF, "is not being started"),
        ("ActiveState=failed SubState=failed NRestarts=0 Job=", "has failed"),
        ("ActiveState=activating SubState=auto-restart NRestarts=1 Job=", "has failed"),
        ("ActiveState=activating SubState=auto-restart NRestarts=0 Job=", "has not come up"),
        ("ActiveState=activating SubState=start NRestarts=0 Job=71", "has not come up"),
        (QUEUED, "has not come up"),
    ],
)
def test_only_a_plugin_that_is_on_its_way_is_waited_for_and_not_for_ever(
    unit_is, wait, monkeypatch, state, verdict
):
    monkeypatch.setattr(boot, "START_SECONDS", 0.1)
    unit_is(state)

    assert verdict in wait()


def test_a_running_kubelet_ends_both_commands_at_once(a100, kubelet, plugin_socket, gpunode):
    kubelet.start()

    for command in ("wait", "serve"):
        assert "The kubelet is already running" in gpunode(a100, "boot", command)
    assert not plugin_socket.exists()


def test_the_boot_plugin_is_started_only_for_pods_that_had_gpus_and_never_beside_the_unit(
    folder, unit_is, wait, monkeypatch
):
    def starts(state):
        unit_is(state)
        wait("boot.service")
        return "start --no-block -- boot.service" in (folder / "calls").read_text()

    monkeypatch.setattr(boot, "START_SECONDS", 0.1)
    assert not starts(OFF)
    hold(folder, "GPU-1")
    assert not starts(QUEUED)
    assert starts(OFF)


def test_the_boot_plugin_leaves_once_the_plugins_pod_is_admitted(
    a100, kubelet, pods, places, notified, plugin_socket
):
    pods.hold("etcd-node", "cpu")
    command = [sys.executable, "-m", "gpunode", "boot", "serve"]
    with subprocess.Popen(command, env={**a100.env, **places}, stderr=subprocess.PIPE, text=True) as it:
        try:
            notified("READY=1")
            kubelet.start()
            kubelet.wait_for({GPU: [gpu.uuid for gpu in a100.gpus]})

            pods.hold("nvidia-device-plugin-daemonset-x7k2p", "cpu", namespace="kube-system")

            assert it.wait(PATIENCE) == 0
        finally:
            end(it)
    assert not plugin_socket.exists()


def test_the_device_manager_is_held_until_the_sync_loop_begins_a_long_sleep(
    a100, folder, kubelet, places, serve, notified, unit_is
):
    hold(folder, a100.gpus[0].uuid)
    checkpoint, journal = kubelet.socket.with_name("kubelet_internal_checkpoint"), folder / "journal"
    journal.touch()
    replace(folder / "bin/journalctl", f'#!/bin/sh\nexec tail -f -n+1 "{journal}"\n').chmod(0o755)

    def sleeps(*seconds_ago):
        with journal.open("a") as file:
            for ago in seconds_ago:
                text = 'kubelet[226]: E0102 kubelet.go:2452] "Skipping pod synchronization" err="..."'
                print(f"[{time.monotonic() - ago:12.6f}] node {text}", file=file)

    def leased():
        return re.search(rf"LEASE +ACTIVE.*:{checkpoint.stat().st_ino} ", Path("/proc/locks").read_text())

    serve(a100)
    notified("READY=1")
    command = [sys.executable, "-m", "gpunode", "boot", "wait", "--kubelet-root", folder]
    env = {**a100.env, **places, "PATH": os.environ["PATH"]}
    with (
        subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True) as it,
        ThreadPoolExecutor() as pool,
    ):
        try:
            notified("READY=1")
            assert leased()
            assert "PodUID" in checkpoint.read_text()  # Another reader is let through.
            wait_until("the lease again", leased)
            starting = FakePodResources(folder / "pod-resources/kubelet.sock")
            starting.start()
            sleeps(20, 15, 14.9, 14.7)  # A long sleep that is over, and short ones.
            device_manager = pool.submit(checkpoint.read_text)
            with pytest.raises(TimeoutError):
                device_manager.result(1)

            sleeps(3.2, 0)

            assert "PodUID" in device_manager.result(PATIENCE)
            assert it.wait(PATIENCE) == 0
            starting.stop()
        finally:
            end(it)


def test_a_kubelet_that_does_not_listen_yet_is_asked_again_without_a_pause(folder, kubelet):
    config = Config(kubelet_socket=kubelet.socket)
    manager = DeviceManager(config)
    endpoint = Endpoint(GPU, Planner(config, manager), manager, lambda: None)
    endpoint.open()
    try:
        with socket.socket(socket.AF_UNIX) as starting:
            starting.bind(str(kubelet.socket))
            assert "does not answer" in endpoint.maintain("1")
            assert endpoint.hurried
        kubelet.start()

        assert endpoint.maintain("1") == "Registered 1"
        assert not endpoint.hurried
    finally:
        endpoint.close()
