"""Whose labels and taints a Node has, going by its annotations."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from ...module_utils.base import stored
from ...module_utils.base.errors import GpunodeError
from ...module_utils.labels.names import PREFIX
from .client.api import Node, Object
from .taint import Taint

ANNOTATION = "gpunode.k8s/node-labels"
FORMAT_VERSION = 1
# Node Feature Discovery lists its labels here. An instance with a name puts that and a dot in front.
_NFD_ANNOTATION = "nfd.node.kubernetes.io/feature-labels"

T = TypeVar("T")


@dataclass(frozen=True)
class LabelRecord:
    """What the collection has put on a Node."""

    labels: frozenset[str] = frozenset()
    taint: Taint | None = None

    def as_annotation(self) -> str | None:
        if not (self.labels or self.taint):
            return None
        taint = str(self.taint) if self.taint else None
        return json.dumps({"version": FORMAT_VERSION, "labels": sorted(self.labels), "taint": taint})


def read_record(node: Node) -> LabelRecord:
    def build(fields: Object) -> LabelRecord:
        # A kubelet may edit its Node's annotations, and must not have others' labels removed that way.
        if not all(key.startswith(PREFIX) for key in fields["labels"]):
            raise ValueError(f"it lists a label outside {PREFIX}")
        return LabelRecord(frozenset(fields["labels"]), Taint.parse(fields["taint"]))

    return read_annotation(node, ANNOTATION, build, "the node's taints then count as yours") or LabelRecord()


def read_annotation(node: Node, key: str, build: Callable[[Object], T], after_removal: str) -> T | None:
    """What `build` makes of one of our versioned annotations, or None if the Node lacks it."""
    if key not in node.annotations:
        return None

    def newer(version: object) -> Exception:
        return stored.NewerFileError(
            f"The annotation {key} of node {node.name} has format version {version!r}, and this release "
            f"reads {FORMAT_VERSION}. Use the release of gpunode.k8s that wrote it, or a later one."
        )

    try:
        return build(stored.decode(node.annotations[key], FORMAT_VERSION, newer))
    except stored.NewerFileError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError, GpunodeError) as error:
        raise GpunodeError(
            f"The annotation {key} of node {node.name} is damaged ({error}). Remove it with "
            f"`kubectl annotate node {node.name} {key}-`: {after_removal}."
        ) from error


def nfd_lists(node: Node) -> dict[str, list[str]]:
    """The keys of the labels that each instance of NFD manages, under the key of its annotation."""
    return {
        key: value.split(",")
        for key, value in node.annotations.items()
        if key == _NFD_ANNOTATION or key.endswith(f".{_NFD_ANNOTATION}")
    }
