"""Taking our labels, taint and stale capacity off a Node."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from ...module_utils.base.report import diff_entry
from ...module_utils.base.waiting import Deadline
from ...module_utils.kubelet.devices import VENDOR
from . import lookup, migrated_nodes, ownership
from .client.api import Cluster, Node
from .taint import Taint

_RETRY_SECONDS = 30


def unlabel(cluster: Cluster, name: str, *, dry_run: bool) -> list[dict[str, str]]:
    """Only what the annotation lists, less the labels that NVIDIA's plugin needs. Returns the diff."""

    def attempt() -> list[dict[str, str]]:
        node = lookup.by_name(cluster, name)
        if ownership.ANNOTATION not in node.annotations:
            return []
        record = ownership.read_record(node)
        labels = record.labels - migrated_nodes.labels_needed(cluster, node, record.labels)
        metadata = {"labels": dict.fromkeys(labels), "annotations": {ownership.ANNOTATION: None}}
        taints = [it for it in node.taints if Taint.from_json(it) != record.taint]
        cluster.patch(node, {"metadata": metadata, "spec": {"taints": taints}}, dry_run=dry_run)
        lines = [*sorted(labels), *filter(None, [record.taint])]
        return [diff_entry(f"Node {name}", "".join(f"{it}\n" for it in lines), "")]

    return Deadline(_RETRY_SECONDS).retry(attempt, lookup.TRANSIENT)


def gpu_resources(node: Node, ignored: Collection[str]) -> list[str]:
    return [name for name in node.capacity if name.startswith(VENDOR) and name not in ignored]


def drop_resources(
    cluster: Cluster, name: str, gone: Collection[str], *, dry_run: bool
) -> Iterator[dict[str, str]]:
    """A kubelet sets a resource that has gone to 0, and never removes it."""
    if gone:
        cluster.merge_status(
            name, dict.fromkeys(("capacity", "allocatable"), dict.fromkeys(gone)), dry_run=dry_run
        )
        yield diff_entry(f"Node {name}", "".join(f"capacity {it}\n" for it in gone), "")
