"""Which workloads would get pods without GPUs after the hardening."""

import uuid

import pytest

from ansible_collections.gpunode.k8s.plugins.plugin_utils.kube.client.api import Node
from ansible_collections.gpunode.k8s.plugins.plugin_utils.runtime_config import toolkit_workloads

TAINTS = (
    {"key": "gpu", "value": "yes", "effect": "NoSchedule"},
    {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"},
)
NODE = Node("gpu-1", "", "", frozenset(), {}, {}, "True", labels={"pool": "a", "count": "8"}, taints=TAINTS)
IMAGES = {"cuda": {"NVIDIA_VISIBLE_DEVICES": "all"}, "plain": {}}
ASKS = {"env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}]}


class Cluster:
    identity = "test"

    def __init__(self, **objects):
        self.objects = {"runtimeclasses": [{"metadata": {"name": "gpu"}, "handler": "nvidia"}], **objects}
        self.listings = 0

    def items(self, kind, **selectors):
        self.listings += 1
        return self.objects.get(kind.rpartition("/")[2], [])


def template(container=ASKS, **spec):
    base = {"runtimeClassName": "gpu", "tolerations": [{"key": "gpu", "operator": "Exists"}]}
    return {"template": {"spec": {**base, "containers": [{"image": "plain", **container}], **spec}}}


def workload(spec, owner=None, **more):
    owners = [{"kind": owner, "controller": True}] if owner else []
    return {"metadata": {"namespace": "ml", "name": "train", "ownerReferences": owners}, "spec": spec, **more}


def relying(cluster, handlers=("nvidia",)):
    candidates = toolkit_workloads.listed(cluster, uuid.uuid4().hex)
    return toolkit_workloads.relying(candidates, NODE, handlers, lambda images: IMAGES)


def needs(key, operator, *values):
    terms = [{"matchExpressions": [{"key": key, "operator": operator, "values": values}]}]
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}


@pytest.mark.parametrize(
    ("spec", "relies"),
    [
        (template(), True),
        (template({"image": "cuda"}), True),
        (template({"image": "not on the node"}), True),
        (template({}), False),
        (template({"image": "cuda", "env": [{"name": "NVIDIA_VISIBLE_DEVICES"}]}), False),
        (template({**ASKS, "resources": {"limits": {"nvidia.com/gpu": "1"}}}), False),
        (template({**ASKS, "securityContext": {"privileged": True}}), False),
        (template({**ASKS, "securityContext": {"capabilities": {"add": ["SYS_ADMIN"]}}}), False),
        (template(runtimeClassName=None), False),
        (template(runtimeClassName="missing"), False),
        (template(nodeName="gpu-2"), False),
        (template(nodeSelector={"pool": "a"}), True),
        (template(nodeSelector={"pool": "b"}), False),
        (template(affinity=needs("count", "Gt", "4")), True),
        (template(affinity=needs("zone", "NotIn", "x")), True),
        (template(affinity=needs("pool", "DoesNotExist")), False),
        (template(tolerations=[]), False),
    ],
)
def test_a_cron_job_is_named_if_its_pods_could_come_and_rely_on_it(spec, relies):
    cluster = Cluster(cronjobs=[workload({"jobTemplate": {"spec": spec}})])
    assert relying(cluster) == (["CronJob ml/train"] if relies else [])


@pytest.mark.parametrize(("image", "relies"), [("cuda", True), ("not on the node", False)])
def test_under_a_default_handler_only_a_known_request_counts(image, relies):
    cluster = Cluster(deployments=[workload(template({"image": image}, runtimeClassName=None))])
    assert bool(relying(cluster, ["nvidia", ""])) is relies


def test_what_is_suspended_or_scaled_to_zero_counts_once_and_what_has_ended_does_not():
    ended = {"conditions": [{"type": "Complete", "status": "True"}]}
    cluster = Cluster(
        deployments=[workload({**template(), "replicas": 0})],
        replicasets=[workload({**template(), "replicas": 1}, "Deployment")],
        jobs=[workload({**template(), "suspend": True}), workload(template(), status=ended)],
    )
    assert relying(cluster) == ["Deployment ml/train", "Job ml/train"]


def test_the_hosts_of_a_play_share_one_listing():
    first, second, play = Cluster(jobs=[workload(template())]), Cluster(), uuid.uuid4().hex
    assert toolkit_workloads.listed(first, play) == toolkit_workloads.listed(second, play) != []
    assert second.listings == 0
