"""The role node_labels: reads the labels on the node, and applies them from the controller."""

from __future__ import annotations

from pathlib import Path

from ...module_utils.base.errors import GpunodeError
from ...module_utils.base.paths import MissingPrerequisiteError
from ...module_utils.base.report import Report
from ...module_utils.labels import install
from ...module_utils.labels.devices import PRESENT
from ..framework.task import InconclusiveError, Task
from ..kube import access, host, labelling, lookup, rounds
from ..kube.client.api import Cluster, Node, UnavailableError
from ..kube.ownership import Taint
from ..settings import variables
from . import device_plugin

_ROLE = "node_labels"
# For an API server that is away, or a node that has not registered.
_RETRY_SECONDS = 60


def apply(task: Task) -> None:
    if not task.may_start_nvml:
        raise InconclusiveError
    with task.tentative():
        _apply(task)


def without_gpus(task: Task) -> None:
    """A host that once had GPUs, or is said to have lost them, may still carry their labels."""
    if task.facts.provisioned or task.facts.expected_gpus == 0:
        _apply(task)


def _apply(task: Task) -> None:
    values, has_gpus = variables.of(task), task.facts.gpu_node
    given = values["node_labels_nfd_folder"]
    if not (given or "").startswith("/"):
        raise GpunodeError(f"node_labels_nfd_folder is {given!r}. Give an absolute path.")
    if not access.joined(task):
        return
    directory = Path(given) if values["node_labels_method"] == "nfd" else None
    cluster = host.connect(task)
    seconds = _RETRY_SECONDS if has_gpus and not task.check_mode else 0
    # No resourceVersion guards NFD's file, so it is not planned from a list that may be minutes old.
    shared = None if directory else rounds.join(task)
    try:
        node = host.find_node(task, cluster, host.node_name(task), seconds, shared)
    except (lookup.NodeNotFoundError, UnavailableError) as error:
        if isinstance(error, lookup.NodeNotFoundError) and not has_gpus:
            task.node.change(_ROLE, install.publish, False, None, directory, ())
        elif task.check_mode and not task.is_trial:
            task.warn(f"{error} A real run would fail, so its labels cannot be predicted.")
        else:
            raise
    else:
        _label(task, cluster, node, directory)


def _label(task: Task, cluster: Cluster, node: Node, nfd_directory: Path | None) -> None:
    has_gpus, without = task.facts.gpu_node, [PRESENT] if labelling.opted_out(node) else []
    # A dry run has not replaced the plugin's file. A trial counts only if that file stays as it is.
    plugin = task.outcome_of(device_plugin.apply) if task.check_mode and not task.is_trial else None
    config, complete = plugin.config if plugin else None, True
    try:
        read, report = task.node.preview(_ROLE, install.publish, has_gpus, config, nfd_directory, without)
    except MissingPrerequisiteError:
        if not task.check_mode:
            raise
        # An earlier role would have brought the driver.
        read, report, complete = install.Published({PRESENT: "true"}), Report(changed=True), False
    taint = Taint.parse(variables.of(task)["node_labels_taint"]) if PRESENT in read.labels else None
    wanted = labelling.LabelSpec(read.labels, taint, nfd_directory is not None, read.withdrawn, complete)
    if task.is_trial:
        plan = labelling.plan(node, wanted)
    else:
        plan = labelling.apply(cluster, node, wanted, _RETRY_SECONDS, dry_run=task.check_mode)
    if plan.patch:
        task.report.note(f"Node {node.name}", plan.before, plan.after)
    # The file comes last, so that a refusal by the cluster leaves everything as it was.
    if (report.changed or report.unrecorded) and not task.check_mode:
        task.node.change(_ROLE, install.publish, has_gpus, config, nfd_directory, without)
    else:
        task.report.add(report)
    task.warn(*plan.warnings)
