"""Checks the links that need the cluster: the capacity, the labels, the assertions and the smoke test."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from functools import partial

from ....module_utils.base.errors import GpunodeError
from ....module_utils.base.names import some
from ....module_utils.device_plugin import delivery
from ....module_utils.kubelet.devices import given_to
from ....module_utils.lifecycle.verify import audit
from ....module_utils.lifecycle.verify.check import MISSING, Inspection
from ...framework.task import Task
from ...kube import access, capacity, drain, host, labelling, ownership, rounds
from ...kube.client.api import Cluster, Node
from ...kube.runtime_class import CLASSES, HANDLER
from ...maintenance.plugin_pod import is_deployed
from ...settings import query, variables
from .smoke import AllInUseError, Smoke
from .verdict import ClusterView, Links, devices

# Enough for a passing error. The capacity's link then waits for as long as verify_timeout says.
_LOOKUP_SECONDS = 3


class ClusterCheck:
    """One look at a host's Node. A healthy one is read just once, for all the links."""

    def __init__(self, task: Task, found: Inspection) -> None:
        self._task, self._found, self._values = task, found, variables.of(task)
        self._advertising: tuple[Cluster, Node] | None = None
        self.view = ClusterView()

    def compare(self, shared: rounds.Round | None, timeout: float) -> None:
        """Read the Node, and wait until it advertises what the node has."""
        task, found, view = self._task, self._found, self.view
        if not (found.driver and access.joined(task)):
            return
        node = None
        try:
            cluster = host.connect(task)
            node = host.find_node(task, cluster, host.node_name(task), _LOOKUP_SECONDS, shared)
        except GpunodeError as error:
            if found.resources is None:
                task.warn(f"The cluster was not checked. {error}")
        else:
            view.name, view.deploy = node.name, is_deployed(node)
            view.left_drained = drain.leftovers(cluster, node)
            if found.strategies and not delivery.uses_cdi(found.strategies):
                with suppress(GpunodeError):
                    view.runtime_class = rounds.get(shared, cluster, CLASSES, HANDLER) is not None
        if found.resources is not None and (found.plugin_running or view.deploy is not False):
            try:
                self._capacity(found.resources, node, 0 if found.broken else timeout)
            except GpunodeError as error:
                view.links.add("capacity", str(error))

    def _capacity(self, resources: Mapping[str, object], node: Node | None, timeout: float) -> None:
        task, cluster = self._task, host.connect(self._task)
        counts = {name: capacity.Counts.parse(name, given) for name, given in resources.items()}
        ignored = self._values["verify_ignored_resources"] or ()
        goal = capacity.Goal(counts, True, ignored, partial(capacity.reserved, task))
        reading = capacity.read(node, goal) if node else None
        if not (node and reading) or reading.problem:
            find = host.finder(task, self.view.name or host.node_name(task), lambda: task.facts)
            reading = capacity.wait(cluster, partial(find, cluster), goal, timeout)
            node = host.find_node(task, cluster, reading.node, _LOOKUP_SECONDS)
        self.view.name, self.view.capacity = reading.node, reading
        self.view.links.add("capacity", *filter(None, [reading.problem]))
        if not (reading.problem or self._found.broken):
            self._advertising = cluster, node

    def check_further(self, *, labelled: bool) -> None:
        """The links after the capacity. `labelled` is False where this play leaves the labels alone."""
        found, links = self._found, self.view.links
        node = self._advertising[1] if self._advertising else None
        if node and labelled and found.labels is not None:
            links.extend(_labels(node, found.labels))
        if assertions := self._values["verify_assertions"]:
            facts = {
                **found.facts.as_dict(),
                "gpus": [gpu for gpu in devices(found) if gpu["health"] != MISSING],
                "driver_version": found.driver,
                "resources": found.resources,
                "labels": node.labels if node else found.labels,
            }
            links.add("assertions", *query.failed_assertions(assertions, facts))
        if self._values["verify_smoke_test"] and self._advertising and not self._task.check_mode:
            try:
                self._smoke(*self._advertising)
                links.add("smoke")
            except AllInUseError:
                links.cautions.append("no GPU was free for the smoke test")
            except GpunodeError as error:
                links.add("smoke", str(error))

    def _smoke(self, cluster: Cluster, node: Node) -> None:
        found, values = self._found, self._values
        runtime_class = None if delivery.uses_cdi(found.strategies) else HANDLER
        smoke = Smoke(cluster, node, values["verify_smoke_namespace"], runtime_class)
        minors = audit.minors_of(found.health)

        def given(uid: str) -> set[int]:
            return {minors[it] for it in self._task.node.read(given_to, uid) if it in minors}

        self._task.say("Running the smoke test's pods. That usually takes under a minute.")
        smoke.sweep()
        smoke.require_isolation(values["verify_smoke_image"], None, given)
        resource = smoke.free_resource(found.resources or ())
        smoke.require_isolation(values["verify_smoke_image"], resource, given)
        if values["verify_cuda_image"]:
            smoke.require_success(values["verify_cuda_image"], resource)


def _labels(node: Node, labels: Mapping[str, str]) -> Links:
    """The link is not checked where gpunode has set no labels."""
    links = Links()
    try:
        record = ownership.read_record(node)
        if not record.labels:
            return links
        planned = labelling.plan(node, labelling.LabelSpec(labels, record.taint))
    except GpunodeError as error:
        links.add("labels", str(error))
        return links
    wrong = planned.patch.get("metadata", {}).get("labels") or {}
    shown = [
        f"{key} is {node.labels.get(key, 'absent')}, and should be {wrong[key] or 'absent'}" for key in wrong
    ]
    stale = f"The labels of node {node.name} are stale: {some(shown)}. Run `site.yml --tags node_labels`."
    links.add("labels", *([stale] if wrong else []))
    return links
