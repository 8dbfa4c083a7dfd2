"""What the role image_import asks of a node."""

from types import SimpleNamespace

import pytest
from unit.tasks import make_task

from ansible_collections.gpunode.k8s.plugins.module_utils.images import request
from ansible_collections.gpunode.k8s.plugins.plugin_utils.components import image_import


def test_without_images_the_node_is_not_asked():
    task = make_task()
    image_import.apply(task)
    image_import.add(task, [])
    image_import.remove(task, [])
    assert task.runner.requests == []


@pytest.mark.parametrize("facts", [None, SimpleNamespace(gpu_node=False)])
def test_a_host_without_facts_or_gpus_gets_its_own_images_and_not_the_bundles(facts):
    def carry_out(changes, wanted, archives, shipment):
        assert (wanted.src, wanted.runtime, shipment) == (["/srv/a.tar"], "crio", None)
        return request.ImportProgress([request.ImageResult("a.test/a:1", "id", True)], [], "linux/amd64")

    values = {"image_import_src": ["/srv/a.tar"], "image_import_remote_src": True, "gpunode_runtime": "crio"}
    task = make_task(
        {**values, "gpunode_bundle": "absent.tar"}, facts=facts, stand_ins={request.carry_out: carry_out}
    )
    image_import.without_gpus(task)
    assert task.report.summary == ["1 image imported"]
