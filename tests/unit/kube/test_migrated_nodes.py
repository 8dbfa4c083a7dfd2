"""NVIDIA's DaemonSet leaves out migrated nodes and takes them back, with no restart and its own strategy."""

import copy
import json

import pytest

from ansible_collections.gpunode.k8s.plugins.plugin_utils.kube import labelling, migrated_nodes, ownership
from ansible_collections.gpunode.k8s.plugins.plugin_utils.kube.client.api import Node
from ansible_collections.gpunode.k8s.plugins.plugin_utils.kube.pods import REQUIRED

ROLLING = {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 2}}
AWAY = {"key": migrated_nodes.LABEL, "operator": "DoesNotExist"}
GPUS = {"nodeSelectorTerms": [{"matchExpressions": [{"key": "gpu", "operator": "Exists"}]}]}
HASH = "controller-revision-hash"
OWNED = {"ownerReferences": [{"uid": "set"}]}


def merged(target, patch):
    if not isinstance(patch, dict):
        return patch
    fields = {**(target or {}), **{key: merged((target or {}).get(key), it) for key, it in patch.items()}}
    return {key: it for key, it in fields.items() if it is not None}


class Killed(BaseException):
    pass


class Cluster:
    """One DaemonSet with one pod, and what its controller does after each write."""

    def __init__(self, strategy=ROLLING, **pod_spec):
        spec = {"selector": {}, "updateStrategy": strategy, "template": {"spec": {"image": "1", **pod_spec}}}
        names = {"name": "theirs", "namespace": "ns", "uid": "set", "generation": 1, "resourceVersion": "1"}
        self.set, self.templates = {"metadata": names, "spec": spec}, [spec["template"]]
        self.pod = {"metadata": {"name": "pod", "labels": {HASH: "0"}, **OWNED}}
        self.restarts, self.writes_left = 0, 100
        self.reconcile()

    def reconcile(self):
        spec, labels = self.set["spec"], self.pod["metadata"]["labels"]
        if spec["template"] not in self.templates:
            self.templates.append(spec["template"])
        current = str(self.templates.index(spec["template"]))
        if labels[HASH] != current and spec["updateStrategy"]["type"] == "RollingUpdate":
            labels[HASH], self.restarts = current, self.restarts + 1
        counts = {"currentNumberScheduled": 1, "updatedNumberScheduled": int(labels[HASH] == current)}
        self.set["status"] = {"observedGeneration": 1, **counts}

    def get(self, kind, name):
        return copy.deepcopy(self.set)

    def items(self, kind, **selectors):
        revisions = [
            {
                "metadata": {"labels": {HASH: str(at)}, **OWNED},
                "data": {"spec": {"template": {"$patch": "x", **it}}},
            }
            for at, it in enumerate(self.templates)
        ]
        return {"daemonsets": [self.set], "pods": [self.pod]}.get(kind.rpartition("/")[2], revisions)

    def merge(self, kind, name, patch, *, dry_run=False):
        self.writes_left -= 1
        if self.writes_left < 0:
            raise Killed
        if not dry_run:
            target = "pod" if name == "pod" else "set"
            setattr(self, target, merged(getattr(self, target), patch))
            self.reconcile()


def theirs(cluster):
    return migrated_nodes.NvidiaDaemonSet(cluster, "ns", "theirs")


@pytest.mark.parametrize("strategy", [ROLLING, {"type": "OnDelete"}])
@pytest.mark.parametrize("affinity", [None, {"nodeAffinity": {REQUIRED: GPUS}}, {"podAffinity": {"a": 1}}])
def test_there_and_back_restarts_no_pod(strategy, affinity):
    cluster = Cluster(strategy, **({"affinity": affinity} if affinity else {}))
    before = copy.deepcopy(cluster.set["spec"])
    assert theirs(cluster).leave_out(dry_run=True)
    assert cluster.set["spec"] == before
    assert [theirs(cluster).leave_out(dry_run=False) for _ in range(2)] == [True, False]
    assert json.dumps(AWAY) in json.dumps(cluster.set["spec"]["template"])
    assert cluster.set["spec"]["updateStrategy"] == strategy
    assert theirs(cluster).take_back(dry_run=False)
    assert (cluster.set["spec"], cluster.restarts) == (before, 0)
    assert list(migrated_nodes.daemon_sets(cluster)) == []


@pytest.mark.parametrize("writes", [1, 2])
def test_a_killed_run_is_finished_by_the_next(writes):
    cluster = Cluster()
    cluster.writes_left = writes
    with pytest.raises(Killed):
        theirs(cluster).leave_out(dry_run=False)
    cluster.writes_left = 100
    assert [it.leave_out(dry_run=False) for it in migrated_nodes.daemon_sets(cluster)] == [True]
    assert (cluster.set["spec"]["updateStrategy"], cluster.restarts) == (ROLLING, 0)


def left_by_the_first_release():
    cluster = Cluster()
    affinity = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": [AWAY]}]}}}
    strategy = {"type": "OnDelete", "rollingUpdate": None}
    cluster.merge(
        "", "", {"spec": {"updateStrategy": strategy, "template": {"spec": {"affinity": affinity}}}}
    )
    return cluster


@pytest.mark.parametrize(("applied", "restored"), [({}, {"type": "RollingUpdate"}), (ROLLING, ROLLING)])
def test_the_first_releases_on_delete_is_undone(applied, restored):
    cluster = left_by_the_first_release()
    manifest = json.dumps({"spec": {"updateStrategy": applied}})
    cluster.set["metadata"]["annotations"] = {"kubectl.kubernetes.io/last-applied-configuration": manifest}
    assert [it.leave_out(dry_run=False) for it in migrated_nodes.daemon_sets(cluster)] == [True]
    assert (cluster.set["spec"]["updateStrategy"], cluster.restarts) == (restored, 0)


def test_a_pod_that_is_really_out_of_date_is_not_passed_off_as_current():
    cluster = left_by_the_first_release()
    cluster.merge("", "", {"spec": {"template": {"spec": {"image": "2"}}}})
    theirs(cluster).leave_out(dry_run=False)
    assert cluster.restarts == 1


PRESENT, COUNT, BY_NFD = "nvidia.com/gpu.present", "nvidia.com/gpu.count", "pci-10de.present"
# NVIDIA's chart takes a node that has either label.
EITHER = [
    {"matchExpressions": [{"key": it, "operator": "In", "values": ["true"]}]} for it in (BY_NFD, PRESENT)
]
CHART = {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": EITHER}}}}


@pytest.mark.parametrize(
    ("placement", "others", "removed"),
    [
        (CHART, {}, {COUNT}),
        ({"nodeSelector": {PRESENT: "true"}}, {}, {COUNT}),
        (CHART, {BY_NFD: "true"}, {COUNT, PRESENT}),
        ({"nodeSelector": {PRESENT: "true", "pool": "another"}}, {}, {COUNT, PRESENT}),
        ({}, {}, {COUNT, PRESENT}),
    ],
)
def test_an_uninstall_keeps_the_labels_without_which_the_pod_cannot_return(
    monkeypatch, placement, others, removed
):
    cluster, patches = Cluster(**placement), []
    theirs(cluster).leave_out(dry_run=False)
    labels = {PRESENT: "true", COUNT: "8", migrated_nodes.LABEL: "true", **others}
    record = {ownership.ANNOTATION: ownership.LabelRecord(frozenset((PRESENT, COUNT))).as_annotation()}
    node = Node("gpu-1", "", "", frozenset(), {}, {}, "True", labels=labels, annotations=record)
    monkeypatch.setattr(labelling.lookup, "by_name", lambda *_: node)
    cluster.patch = lambda _, patch, dry_run: patches.append(patch)

    labelling.unlabel(cluster, node.name, dry_run=False)

    assert [set(it["metadata"]["labels"]) for it in patches] == [removed]
