"""The cordon around a MIG change, against a cluster whose kubelet and Node status lag behind."""

import itertools
import time
from types import SimpleNamespace

import pytest

from ansible_collections.gpunode.k8s.plugins.module_utils.base.errors import GpunodeError
from ansible_collections.gpunode.k8s.plugins.plugin_utils.kube import admission, host, lookup
from ansible_collections.gpunode.k8s.plugins.plugin_utils.lifecycle import mig_change

GPU = "nvidia.com/gpu"


class World:
    """Stands for the action, its node and the cluster. Time passes only in sleeps."""

    check_mode = False

    def __init__(self):
        self.now, self.events = 0.0, []
        self.cordoned = self.noted = self.upgrading = False
        self.needs, self.failure = {"plugin_in_pod": False}, None
        self.admitted_at, self.reported_at, self.healthy = 5, None, 8

    def sleep(self, seconds):
        self.now += seconds

    def node(self):
        stale = self.reported_at is None or self.now < self.reported_at
        allocatable = {GPU: "8" if stale else str(self.healthy)}
        return SimpleNamespace(name="n", cordoned=self.cordoned, allocatable=allocatable)

    def pods(self, node):
        status = {"startTime": "then"} if self.now >= self.admitted_at else {}
        return [{"spec": {"containers": [{"resources": {"limits": {GPU: "1"}}}]}, "status": status}]

    def set_cordon(self, cluster, name, cordoned, *, dry_run):
        if not dry_run:
            assert self.noted, "A killed run would leave this cordon for good."
            self.cordoned = cordoned
            self.events.append("cordon" if cordoned else f"uncordon at {self.node().allocatable[GPU]}")

    def on_node(self, module, prepared=True, cordoned=None):
        if module == "node_mig_cordon":
            self.noted = self.noted if cordoned is None else cordoned
            return {"healthy": {GPU: self.healthy}, "upgrading": self.upgrading}
        if not prepared:
            return {"changed": False, "needs": self.needs, "cordon_left": self.noted}
        self.events.append("change" if self.now >= self.admitted_at else "change before the admission")
        if self.failure:
            raise self.failure
        self.healthy, self.reported_at = 6, self.now + 10
        return {"changed": True, "cordon_left": self.noted}


@pytest.fixture
def world(monkeypatch):
    world = World()
    monkeypatch.setattr(time, "sleep", world.sleep)
    monkeypatch.setattr(host, "locate", lambda action: (world, world.node()))
    monkeypatch.setattr(lookup, "by_name", lambda cluster, name: world.node())
    monkeypatch.setattr(mig_change, "set_cordon", world.set_cordon)
    return world


def test_bound_pods_are_admitted_first_and_the_cordon_outlasts_the_old_counts(world):
    assert mig_change.make(world) == {"changed": True, "warnings": []}
    assert (world.events, world.noted) == (["cordon", "change", "uncordon at 6"], False)


def test_a_change_that_fails_gives_the_node_back(world):
    world.failure = GpunodeError("GPU 0 is in use.")
    with pytest.raises(GpunodeError, match="in use"):
        mig_change.make(world)
    assert (world.events, world.noted) == (["cordon", "change", "uncordon at 8"], False)


def test_anothers_cordon_stays(world):
    world.cordoned = True
    mig_change.make(world)
    assert world.events == ["change"]


@pytest.mark.parametrize(("upgrading", "events"), [(False, ["uncordon at 8"]), (True, [])])
def test_the_cordon_of_a_killed_change_is_lifted_unless_an_upgrade_needs_it(world, upgrading, events):
    world.cordoned, world.noted, world.needs, world.upgrading = True, True, None, upgrading
    assert mig_change.make(world)["changed"]
    assert (world.events, world.noted) == (events, False)


def test_the_plugins_pod_is_away_only_inside_the_cordon(world, monkeypatch):
    member = SimpleNamespace(
        key="main", pause=lambda: world.events.append("paused"), relabel=world.events.append
    )
    monkeypatch.setattr(mig_change, "Member", lambda action: member)
    world.needs = {"plugin_in_pod": True}
    mig_change.make(world)
    assert world.events == ["cordon", "paused", "change", "main", "uncordon at 6"]


def test_a_node_whose_status_never_follows_is_given_back_with_a_warning(world, monkeypatch):
    monkeypatch.setattr(admission, "STATUS_SECONDS", 0)
    monkeypatch.setattr(time, "monotonic", itertools.count().__next__)
    (warning,) = mig_change.make(world)["warnings"]
    assert ("still lists GPUs" in warning, world.cordoned) == (True, False)


def test_the_cluster_is_needed_only_for_the_cordon(world, monkeypatch):
    def locate(action):
        raise GpunodeError("There is no kubeconfig.")

    monkeypatch.setattr(host, "locate", locate)
    (warning,) = mig_change.make(world)["warnings"]
    assert warning.endswith("can be rejected. There is no kubeconfig.")

    world.needs = None
    assert mig_change.make(world) == {"changed": False}
