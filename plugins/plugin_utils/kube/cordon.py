"""Cordoning a node. A cordon is ours only if an annotation says so."""

from __future__ import annotations

import json

from ...module_utils.base.waiting import Deadline
from . import lookup, ownership
from .client.api import NODES, Cluster, Node

ANNOTATION = "gpunode.k8s/cordon"
_OURS = json.dumps({"version": ownership.FORMAT_VERSION})
_RETRY_SECONDS = 30


def set_cordon(cluster: Cluster, name: str, cordoned: bool, *, dry_run: bool) -> bool:
    """Set or lift our cordon, and return whether that changed the node.

    One patch has the cordon and the annotation, so a killed run cannot lose the owner.
    """

    def attempt() -> bool:
        node = lookup.by_name(cluster, name)
        if node.cordoned if cordoned else ANNOTATION not in node.annotations:
            return False
        mark = {"annotations": {ANNOTATION: _OURS if cordoned else None}}
        spec = {"unschedulable": cordoned or None} if cordoned or is_ours(cluster, node) else {}
        cluster.patch(node, {"metadata": mark, "spec": spec}, dry_run=dry_run)
        return True

    return Deadline(_RETRY_SECONDS).retry(attempt, lookup.TRANSIENT)


def is_ours(cluster: Cluster, node: Node) -> bool:
    """Whether the node is cordoned, and by us.

    `kubectl uncordon` leaves our annotation. A later cordon shows by the field's other manager.
    """
    marked = ownership.read_annotation(node, ANNOTATION, lambda _: True, "the cordon then counts as yours")
    if not (marked and node.cordoned):
        return False
    entries = (cluster.get(NODES, node.name) or {}).get("metadata", {}).get("managedFields") or ()
    return all(
        f"f:{ANNOTATION}" in fields.get("f:metadata", {}).get("f:annotations", {})
        for fields in (entry.get("fieldsV1") or {} for entry in entries)
        if "f:unschedulable" in fields.get("f:spec", {})
    )
