"""The device plugin, as a kubelet sees it."""

import os
import time
from contextlib import suppress
from pathlib import Path

import pytest

from gpunode.module_utils.cdi.names import PLUGIN_KIND


@pytest.fixture
def offered(plugin, truth):
    """For each resource, whether each device is healthy."""
    count = sum(len(gpu.mig_profiles) if gpu.mig_mode == "enabled" else 1 for gpu in truth.gpus)
    deadline = time.monotonic() + 20
    while sum(map(len, (found := plugin.kubelet.devices()).values())) < count and time.monotonic() < deadline:
        time.sleep(0.05)
    return found


def test_it_offers_each_gpu_and_mig_device_as_healthy(offered, truth):
    whole = {gpu.uuid: True for gpu in truth.gpus if gpu.mig_mode != "enabled"}
    migs = {uuid: True for gpu in truth.gpus for uuid in gpu.mig_profiles}

    assert offered.pop("nvidia.com/gpu", {}) == whole
    assert {uuid: healthy for devices in offered.values() for uuid, healthy in devices.items()} == migs


def test_it_allocates_the_device_that_was_asked_for(plugin, offered, truth):
    resources = {uuid: name for name, devices in offered.items() for uuid in devices}
    for uuid in (
        it for gpu in truth.gpus for it in (gpu.mig_profiles if gpu.mig_mode == "enabled" else [gpu.uuid])
    ):
        assert uuid in resources
        connection, start = plugin.kubelet.plugin(resources[uuid]), time.perf_counter()
        answer = connection.allocate(uuid)
        plugin.facts.setdefault("allocate_ms", []).append(round((time.perf_counter() - start) * 1000, 3))

        if plugin.settings["DEVICE_LIST_STRATEGY"] == "envvar":
            assert answer.envs["NVIDIA_VISIBLE_DEVICES"] == uuid
        else:
            assert [device.name for device in answer.cdi_devices] == [f"{PLUGIN_KIND}={uuid}"]
        assert connection.prefer(list(offered[resources[uuid]]), 1, [uuid]) == [uuid]


def test_the_kernel_enforces_the_restrictions_that_count_as_applied(plugin):
    process, applied = Path(f"/proc/{plugin.pid}"), plugin.facts["applied"]
    status = dict(line.split(":", 1) for line in (process / "status").read_text().splitlines())
    plugin.facts["process"] = {key: status[key].strip() for key in ("VmRSS", "Threads") if key in status}
    plugin.facts["open_devices"] = _open_devices(process)
    in_force = {
        "CapabilityBoundingSet=": lambda: int(status["CapEff"], 16) == 0,
        "NoNewPrivileges=yes": lambda: int(status["NoNewPrivs"]) == 1,
        "SystemCallFilter=@system-service": lambda: int(status["Seccomp"]) == 2,
        "PrivateNetwork=yes": lambda: (process / "ns/net").readlink() != Path("/proc/self/ns/net").readlink(),
        "ProtectSystem=strict": lambda: os.statvfs(process / "root/var/lib").f_flag & os.ST_RDONLY,
    }

    assert [line for line, holds in in_force.items() if line in applied and not holds()] == []


def test_it_logs_no_warning_or_error(plugin, offered):
    lines = plugin.log.read_text().splitlines()

    assert [line for line in lines if line.startswith(("WARNING", "ERROR", "Traceback"))] == []


def _open_devices(process):
    found = set()
    for descriptor in process.glob("fd/*"):
        with suppress(OSError):
            found.add(str(descriptor.readlink()))
    return sorted(path for path in found if path.startswith("/dev/"))
