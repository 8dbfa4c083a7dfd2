"""The unit's own tests of capacity, sharing and health, with the plugin in a pod."""

import json
from pathlib import Path
from runpy import run_path

import pytest

from ansible_collections.gpunode.k8s.plugins.plugin_utils.kube import ownership
from ansible_collections.gpunode.k8s.plugins.plugin_utils.kube.client.api import Node

FOLDER = Path(__file__).parents[2] / "device_plugin/tests"
CONFIG, HARDWARE = (run_path(str(FOLDER / f"test_{name}.py")) for name in ("config", "hardware"))
slow = pytest.mark.slow

test_a_fault = HARDWARE["test_a_fault_outlasts_restarts_and_ends_with_a_reset"]
test_replicas = slow(CONFIG["test_eight_replicas_run_eight_pods_and_a_ninth_replica_lets_in_the_next"])
test_a_held_gpu = CONFIG["test_a_gpu_held_whole_is_not_sliced_until_its_pod_ends"]
test_a_freed_slice = slow(CONFIG["test_a_pod_that_asks_for_a_whole_gpu_gets_no_freed_slice"])
test_two_resources = slow(CONFIG["test_a_container_gets_the_devices_of_two_resources"])
test_a_resource_that_goes = slow(CONFIG["test_a_resource_that_is_no_longer_offered_leaves_the_node"])
test_a_mig_change = slow(HARDWARE["test_a_mig_change_is_followed"])
test_a_driver_reload = slow(HARDWARE["test_a_driver_reload_is_followed"])


@pytest.fixture(scope="module", autouse=True)
def without_labels(lab):
    """These tests apply the plugin's role alone, after which verify would find the labels stale."""
    for node in json.loads(lab.kubectl("get", "nodes", "-ojson"))["items"]:
        name, owned = node["metadata"]["name"], ownership.read_record(Node.from_json(node)).labels
        if owned:
            lab.kubectl("label", "node", name, *(f"{label}-" for label in owned))
            lab.kubectl("annotate", "node", name, f"{ownership.ANNOTATION}-")
