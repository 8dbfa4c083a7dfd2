"""The cordon around a MIG change, against a cluster whose kubelet and Node status lag behind."""

import itertools
import time
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
from unit.tasks import make_task

from ansible_collections.gpunode.k8s.plugins.module_utils.base.errors import GpunodeError
from ansible_collections.gpunode.k8s.plugins.module_utils.kubelet import devices
from ansible_collections.gpunode.k8s.plugins.module_utils.lifecycle import upgrade
from ansible_collections.gpunode.k8s.plugins.module_utils.mig import install, traces
from ansible_collections.gpunode.k8s.plugins.plugin_utils.components import mig
from ansible_collections.gpunode.k8s.plugins.plugin_utils.kube import cordon as admission
from ansible_collections.gpunode.k8s.plugins.plugin_utils.kube import host, lookup
from ansible_collections.gpunode.k8s.plugins.plugin_utils.maintenance import drain

GPU = "nvidia.com/gpu"


class World:
    """Stands for the node and the cluster. Time passes only in sleeps."""

    def __init__(self):
        self.now, self.events = 0.0, []
        self.cordoned = self.noted = self.upgrading = False
        self.needs, self.in_pod, self.failure = True, False, None
        self.admitted_at, self.reported_at, self.healthy = 5, None, 8

    def sleep(self, seconds):
        self.now += seconds

    def node(self):
        stale = self.reported_at is None or self.now < self.reported_at
        allocatable = {GPU: "8" if stale else str(self.healthy)}
        marks = {drain.ANNOTATION: ""} if self.cordoned and self.noted else {}
        return SimpleNamespace(name="n", cordoned=self.cordoned, allocatable=allocatable, annotations=marks)

    def pods(self, node):
        status = {"startTime": "then"} if self.now >= self.admitted_at else {}
        return [{"spec": {"containers": [{"resources": {"limits": {GPU: "1"}}}]}, "status": status}]

    def set_cordon(self, cluster, name, cordoned, *, dry_run):
        if not dry_run:
            assert self.noted, "A killed run would leave this cordon for good."
            self.cordoned = cordoned
            self.events.append("cordon" if cordoned else f"uncordon at {self.node().allocatable[GPU]}")
        return True

    def make(self, check_mode=False):
        stand_ins = {
            install.apply_once: self.apply,
            traces.note_cordon: lambda changes, cordoned: setattr(self, "noted", cordoned),
            devices.healthy: lambda: {GPU: self.healthy},
            upgrade.is_unfinished: lambda: self.upgrading,
        }
        task = make_task(stand_ins=stand_ins, check_mode=check_mode)
        self.report = task.report
        mig.apply_once(task, install.MigRequest([]))
        return task.report

    def apply(self, changes, request):
        if not request.prepared:
            return install.MigResult(
                needs_cordon=self.needs, plugin_in_pod=self.in_pod, cordon_left=self.noted
            )
        self.events.append("change" if self.now >= self.admitted_at else "change before the admission")
        if self.failure:
            raise self.failure
        self.healthy, self.reported_at = 6, self.now + 10
        changes.did("MIG layout changed")
        return install.MigResult()


@pytest.fixture
def world(monkeypatch):
    world = World()
    monkeypatch.setattr(time, "sleep", world.sleep)
    monkeypatch.setattr(host, "locate", lambda action: (world, world.node()))
    monkeypatch.setattr(lookup, "by_name", lambda cluster, name: world.node())
    monkeypatch.setattr(drain, "set_cordon", world.set_cordon)
    return world


def test_bound_pods_are_admitted_first_and_the_cordon_outlasts_the_old_counts(world):
    assert (world.make().changed, world.report.warnings) == (True, [])
    assert (world.events, world.noted) == (["cordon", "change", "uncordon at 6"], False)


def test_a_change_that_fails_gives_the_node_back(world):
    world.failure = GpunodeError("GPU 0 is in use.")
    with pytest.raises(GpunodeError, match="in use"):
        world.make()
    assert (world.events, world.noted) == (["cordon", "change", "uncordon at 8"], False)


def test_anothers_cordon_stays(world):
    world.cordoned = True
    world.make()
    assert world.events == ["change"]


@pytest.mark.parametrize(("upgrading", "events"), [(False, ["uncordon at 8"]), (True, [])])
def test_the_cordon_of_a_killed_change_is_lifted_unless_an_upgrade_needs_it(world, upgrading, events):
    world.cordoned, world.noted, world.needs, world.upgrading = True, True, False, upgrading
    assert (world.make(check_mode=True).changed, world.events) == (True, [])
    assert world.make().changed
    assert (world.events, world.noted) == (events, False)


def test_the_plugins_pod_is_away_only_inside_the_cordon(world, monkeypatch):
    @contextmanager
    def paused(task, in_pod):
        world.events.append("paused")
        yield
        world.events.append("back")

    monkeypatch.setattr(mig.plugin_pod, "paused", paused)
    world.in_pod = True
    world.make()
    assert world.events == ["cordon", "paused", "change", "back", "uncordon at 6"]


def test_a_node_whose_status_never_follows_is_given_back_with_a_warning(world, monkeypatch):
    monkeypatch.setattr(admission, "STATUS_SECONDS", 0)
    monkeypatch.setattr(time, "monotonic", itertools.count().__next__)
    (warning,) = world.make().warnings
    assert ("still lists GPUs" in warning, world.cordoned) == (True, False)


def test_the_cluster_is_needed_only_for_the_cordon(world, monkeypatch):
    def locate(action):
        raise GpunodeError("There is no kubeconfig.")

    monkeypatch.setattr(host, "locate", locate)
    (warning,) = world.make().warnings
    assert warning.endswith("can be rejected. There is no kubeconfig.")

    world.needs = False
    assert (world.make().changed, world.report.warnings) == (False, [])
