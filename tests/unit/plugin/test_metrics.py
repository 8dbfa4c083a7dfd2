"""The metrics, scraped over loopback."""

import socket
import subprocess
import sys
from contextlib import ExitStack, closing
from dataclasses import replace
from http.client import HTTPConnection

import pytest
from prometheus_client.parser import text_string_to_metric_families
from unit.plugin.fake_kubelet import PATIENCE
from unit.plugin.serving import GPU
from unit.plugin.views import MIG, SHARED, busy_view, eventually, fill

from ansible_collections.gpunode.k8s.plugins.module_utils.host import systemd
from ansible_collections.gpunode.k8s.plugins.module_utils.kubelet import plugin_status
from ansible_collections.gpunode.k8s.plugins.module_utils.lifecycle.verify import plugin as plugin_link
from gpunode.agent.state import NodeState
from gpunode.module_utils.base.errors import GpunodeError
from gpunode.module_utils.gpu.inventory import Telemetry
from gpunode.module_utils.kubelet.obstacles import CDI, Obstacle
from gpunode.observability import metrics, prometheus
from lab.sim import faults

GAUGES = {
    "GPU-0": Telemetry(87, 40, 3 * 2**30 + 5, 2**30, 61, 250.5),
    "GPU-1": Telemetry(utilization=0),
    "GPU-2": Telemetry(utilization=9),
}


def free_address(host="127.0.0.1"):
    with socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
        return probe.getsockname()[:2]


def scrape(address):
    with closing(HTTPConnection(*address, timeout=PATIENCE)) as connection:
        connection.request("GET", "/metrics")
        text = connection.getresponse().read().decode()
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    assert len({(one.name, frozenset(one.labels.items())) for one in samples}) == len(samples)
    return samples


def values(samples, name, *labels):
    return {tuple(map(one.labels.get, labels)): one.value for one in samples if one.name == name}


@pytest.fixture
def view(folder):
    return busy_view(pod_resources_socket=folder / "pods.sock")


@pytest.fixture
def start(monkeypatch):
    def start(view, host="127.0.0.1"):
        address = free_address(host)
        metrics.start(address, lambda: view, lambda: GAUGES)
        return address

    monkeypatch.setenv("NODE_NAME", "node1")
    return start


def test_the_sensors_have_dcgm_exporters_names_units_and_labels(start, view, pods):
    fill(pods)

    samples = [one for one in scrape(start(view)) if one.name.startswith("DCGM") and one.labels["gpu"] == "0"]

    assert {one.name: one.value for one in samples} == {
        "DCGM_FI_DEV_GPU_UTIL": 87,
        "DCGM_FI_DEV_MEM_COPY_UTIL": 40,
        "DCGM_FI_DEV_FB_USED": 3072,
        "DCGM_FI_DEV_FB_FREE": 1024,
        "DCGM_FI_DEV_GPU_TEMP": 61,
        "DCGM_FI_DEV_POWER_USAGE": 250.5,
    }
    assert samples[0].labels == {
        "gpu": "0",
        "UUID": "GPU-0",
        "pci_bus_id": "00000000:0A:00.0",
        "device": "nvidia0",
        "modelName": "A100",
        "Hostname": "node1",
        "namespace": "ml",
        "pod": "train",
        "container": "main",
    }


def test_each_container_has_one_series_and_a_missing_sensor_has_none(start, view, pods):
    fill(pods)
    pods.hold("b", GPU, "GPU-1")

    samples = scrape(start(view))

    utilization = values(samples, "DCGM_FI_DEV_GPU_UTIL", "gpu", "pod")
    assert utilization == {("0", "train"): 87, ("1", "a"): 0, ("1", "b"): 0, ("2", None): 9}
    assert values(samples, "DCGM_FI_DEV_POWER_USAGE", "gpu") == {("0",): 250.5}


def test_health_and_allocation(start, view, pods):
    fill(pods)

    samples = scrape(start(replace(view, config_error="misspelt")))

    def units(name, value):
        return [unit for unit, found in values(samples, name, "gpu", "mig_uuid").items() if found == value]

    assert len(units("gpunode_device_healthy", 1)) == 5
    assert units("gpunode_device_healthy", 0) == [("2", "MIG-1"), ("3", None)]
    assert units("gpunode_device_quarantined", 1) == [("3", None)]
    assert units("gpunode_device_waiting", 1) == [("0", None)]
    assert values(samples, "gpunode_device_allocated", "pod", "resource", "GPU_I_PROFILE") == {
        ("train", GPU, None): 1,
        ("a", SHARED, None): 2,
        ("b", SHARED, None): 1,
        ("small", MIG, "1g.5gb"): 1,
    }
    for name, counts in {
        "capacity": (2, 1000, 2),
        "allocatable": (1, 1000, 1),
        "allocated": (1, 3, 1),
    }.items():
        found = values(samples, f"gpunode_resource_{name}", "resource")
        assert (found[GPU,], found[SHARED,], found[MIG,]) == counts
    assert {one.name: one.value for one in samples if len(one.labels) == 1} == {
        "gpunode_nvml_up": 1,
        "gpunode_unreadable_gpus": 1,
        "gpunode_config_valid": 0,
        "gpunode_pod_resources_up": 1,
    }


def test_a_kubelet_that_is_down_costs_only_the_pods(start, view, pods, monkeypatch, caplog):
    monkeypatch.setattr(prometheus, "_PODS_FRESH_SECONDS", 0)
    fill(pods)
    address = start(view)
    assert values(scrape(address), "gpunode_pod_resources_up") == {(): 1}
    pods.stop()

    for samples in (scrape(address), scrape(address)):
        assert values(samples, "gpunode_pod_resources_up") == {(): 0}
        assert values(samples, "DCGM_FI_DEV_GPU_TEMP", "gpu", "pod") == {("0", None): 61}
        assert not values(samples, "gpunode_resource_allocated")
    assert len(caplog.messages) == 1

    pods.start()
    assert values(scrape(address), "DCGM_FI_DEV_GPU_TEMP", "pod") == {("train",): 61}


def test_many_scrapes_ask_the_kubelet_once(start, view, pods, monkeypatch):
    monkeypatch.setattr(prometheus, "_PODS_FRESH_SECONDS", 3600)
    address = start(view)

    for _ in range(20):
        scrape(address)

    assert pods.calls == 1


def test_silent_clients_do_not_lock_a_scraper_out(start, view, pods, monkeypatch):
    monkeypatch.setattr(prometheus, "_SILENCE_SECONDS", 0.3)
    address = start(view)

    with ExitStack() as silent:
        for _ in range(20):
            silent.enter_context(socket.create_connection(address))

        assert values(scrape(address), "gpunode_nvml_up") == {(): 1}


@pytest.mark.parametrize("host", ["127.0.0.1", "::1"])
def test_serves_before_the_driver_is_there_and_refuses_a_port_in_use(start, view, pods, host):
    address = start(NodeState(view.config), host)

    assert values(scrape(address), "gpunode_nvml_up") == {(): 0}
    with pytest.raises(GpunodeError, match=rf"{host}\]?:{address[1]}: Address already in use.*another port"):
        metrics.start(address, lambda: view, dict)


@pytest.mark.parametrize(("has_ipv6", "host"), [(True, "::"), (False, "0.0.0.0")])
def test_no_host_means_every_address_that_the_node_can_have(monkeypatch, has_ipv6, host):
    monkeypatch.setattr(socket, "has_dualstack_ipv6", lambda: has_ipv6)

    assert prometheus.resolve("", 9400)[1][:2] == (host, 9400)


def test_the_library_is_not_loaded_until_metrics_start():
    script = "import sys, gpunode.commands.serve, gpunode.observability.metrics; "
    script += "print('prometheus_client' in sys.modules)"

    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"


def test_the_real_plugin_is_scraped_while_a_gpu_hangs(boot, kubelet, pods, serve, notified):
    machine, address = boot("a100"), free_address()
    faults.set_gauges(machine.state, 0, temperature=71)
    pods.hold("train", GPU, machine.gpus[0].uuid)
    kubelet.start()
    serve(machine, "--metrics-address", "{}:{}".format(*address))
    notified("READY=1")

    def temperatures():
        return values(scrape(address), "DCGM_FI_DEV_GPU_TEMP", "gpu", "pod")

    assert eventually(temperatures, lambda found: len(found) == 4)["0", "train"] == 71
    faults.raise_xid(machine.state, 1, 79)
    faults.hang(machine.state, 2)
    eventually(
        lambda: values(scrape(address), "gpunode_device_healthy", "gpu"), lambda found: not found["1",]
    )
    assert temperatures()["0", "train"] == 71


def test_a_taken_port_costs_no_gpu_and_is_reported_until_it_is_free(
    boot, kubelet, pods, serve, notified, gpunode
):
    machine = boot("rtx")

    def reported():
        status = plugin_status.parse(gpunode(machine, "status", "--json"))
        return " ".join(plugin_link._status_problems(status, systemd.UnitStatus(True, "active", "enabled")))

    kubelet.start()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = taken.getsockname()
        serve(machine, "--metrics-address", "{}:{}".format(*address))

        kubelet.wait_for({GPU: [machine.gpus[0].uuid]})
        notified("Address already in use")
        assert f":{address[1]}: Address already in use" in eventually(
            reported, lambda text: "metrics" in text
        )

    eventually(reported, lambda text: not text)
    assert values(scrape(address), "gpunode_nvml_up") == {(): 1}


def test_what_blocks_the_delivery_of_gpus_is_named(start, view, pods):
    blocked = replace(view, obstacles=(Obstacle("cdi_off", CDI, "CDI is off."),))
    assert values(scrape(start(blocked)), "gpunode_delivery_blocked", "cause") == {("cdi_off",): 1}
