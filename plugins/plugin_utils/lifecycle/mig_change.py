"""The controller's part of a MIG change: no pod is scheduled onto a device that is about to go."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from ...module_utils.base.entry import Result
from ...module_utils.base.errors import GpunodeError
from ..framework.task import Task
from ..kube import admission, host
from ..kube.client.api import Cluster
from ..kube.cordon import set_cordon
from ..kube.daemonset.host import Member


def make(task: Task, **arguments: Any) -> Result:
    """Run node_mig_layout. The cluster is asked only if the node says that devices go away."""
    result = task.on_node("node_mig_layout", prepared=False, **arguments)
    needs, cordon_left = result.pop("needs", None), result.pop("cordon_left")
    if task.check_mode or not (needs or cordon_left):
        return result
    warnings: list[str] = []
    with ExitStack() as preparations:
        try:
            preparations.enter_context(cordon(task, warnings, left_over=cordon_left))
        except GpunodeError as error:
            warnings.append(
                "The node is not cordoned for the MIG change, so a pod that is scheduled for one of the "
                f"changing GPUs just now can be rejected. {error}"
                if needs
                else f"The cordon of an interrupted MIG change cannot be lifted. {error}"
            )
        if needs:
            if needs["plugin_in_pod"]:
                member = Member(task)
                preparations.callback(member.relabel, member.key)
                member.pause()
            result = task.on_node("node_mig_layout", **arguments)
            del result["cordon_left"]
    changed = result["changed"] or (cordon_left and not warnings)
    return {**result, "changed": changed, "warnings": [*result.get("warnings", ()), *warnings]}


@contextmanager
def cordon(task: Task, warnings: list[str], *, left_over: bool = False) -> Iterator[None]:
    """Keep the scheduler off the node for the block, and until the Node's status has caught up.

    A cordon that is there already stays, unless it is `left_over` from a killed MIG change.
    """
    cluster, node = host.locate(task)
    if not node.cordoned:
        set_cordon(cluster, node.name, True, dry_run=True)  # Shows missing rights before the note is made.
        task.on_node("node_mig_cordon", cordoned=True)
        set_cordon(cluster, node.name, True, dry_run=False)
    try:
        admission.await_arrivals(cluster, node.name)
        yield
    finally:
        if left_over or not node.cordoned:
            warnings += _lift(task, cluster, node.name)


def _lift(task: Task, cluster: Cluster, node: str) -> list[str]:
    """Returns warnings."""
    in_time = True
    if not task.on_node("node_mig_cordon")["upgrading"]:
        in_time = admission.await_status(cluster, node, lambda: task.on_node("node_mig_cordon")["healthy"])
        set_cordon(cluster, node, False, dry_run=False)
    task.on_node("node_mig_cordon", cordoned=False)
    if in_time:
        return []
    return [
        f"After {admission.STATUS_SECONDS} s, the Node {node} still lists GPUs that its kubelet lacks. "
        "See `journalctl -u kubelet`."
    ]
