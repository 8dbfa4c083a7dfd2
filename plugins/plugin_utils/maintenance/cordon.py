"""Keeps the scheduler off a node while its devices or its device plugin change. No pod is evicted.

The kubelet fails a GPU pod for good that arrives for a device which has just gone.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from ...module_utils.kubelet import devices
from ...module_utils.lifecycle import upgrade
from ...module_utils.mig import traces
from ..framework.task import Task
from ..kube import cordon, host
from ..kube.client.api import Cluster
from ..kube.cordon import ANNOTATION, set_cordon


@contextmanager
def held(task: Task, *, needed: bool = True, left_over: bool = False, noted: bool = True) -> Iterator[None]:
    """Cordon the node for the block, and until the Node's status has caught up. A dry run does nothing.

    A cordon that is there already stays, unless it is ours and may be `left_over` from a killed run. Where
    none is `needed`, that lifting is all. By the note on the node, the role mig lifts a killed run's cordon.
    """
    if task.check_mode:
        yield
        return
    cluster, node = host.locate(task)
    if placed := needed and not node.cordoned:
        if noted:
            # This shows missing rights before the note is made.
            set_cordon(cluster, node.name, True, dry_run=True)
            task.node.change(traces.ROLE, traces.note_cordon, True)
        set_cordon(cluster, node.name, True, dry_run=False)
    try:
        if needed:
            cordon.await_arrivals(cluster, node.name)
        yield
    finally:
        if placed or (left_over and ANNOTATION in node.annotations):
            _lift(task, cluster, node.name)
        if noted and (placed or left_over):
            task.node.change(traces.ROLE, traces.note_cordon, False)


def _lift(task: Task, cluster: Cluster, node: str) -> None:
    if task.node.read(upgrade.is_unfinished):
        return  # It lifts the cordon itself, once the node is verified.
    if not cordon.await_status(cluster, node, lambda: task.node.read(devices.healthy)):
        task.warn(
            f"After {cordon.STATUS_SECONDS} s, the Node {node} still lists GPUs that its kubelet lacks. "
            "See `journalctl -u kubelet`."
        )
    if set_cordon(cluster, node, False, dry_run=False):
        task.report.note(node, "cordoned", "")
