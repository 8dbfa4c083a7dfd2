"""Our DaemonSets and ConfigMaps in one cluster, and the nodes' labels that choose among them."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import yaml

from ....module_utils.base.errors import GpunodeError
from ....module_utils.base.report import diff_entry
from ....module_utils.kubelet.plugin_pod import KEY_LABEL, NAMESPACE, VARIABLE
from .. import lookup, users
from ..client.api import NODES, Cluster, Object
from ..runtime_class import other_owner
from ..waiting import until
from . import objects
from .objects import CONFIG_MAP, DAEMON_SET
from .variant import Variant

_SETS = f"/apis/apps/v1/namespaces/{NAMESPACE}/daemonsets"
_MAPS = f"/api/v1/namespaces/{NAMESPACE}/configmaps"
_PODS = f"/api/v1/namespaces/{NAMESPACE}/pods"
# Before a node's key, while its driver or MIG layout changes. No DaemonSet selects that.
PAUSED = "paused."
_HOPELESS = ("CrashLoopBackOff", "ErrImageNeverPull", "ImagePullBackOff", "InvalidImageName")


@dataclass
class Fleet:
    cluster: Cluster
    dry_run: bool
    diff: list[dict[str, str]] = field(default_factory=list)

    def refuse_anothers(self) -> None:
        for kind, name in ((_SETS, DAEMON_SET), (_MAPS, CONFIG_MAP)):
            found = self.cluster.get(kind, name)
            if found and KEY_LABEL not in (found["metadata"].get("labels") or {}):
                raise GpunodeError(
                    f"{NAMESPACE} already has a {found['kind']} {name}, and {other_owner(found)} It is never "
                    "overwritten: delete it, which leaves running pods their GPUs, or use systemd."
                )

    def variants(self) -> dict[str, Variant]:
        found = self.cluster.items(_SETS, labelSelector=KEY_LABEL)
        return {objects.key_of(it): objects.variant_of(it) for it in found}

    def members(self, key: str) -> Iterator[str]:
        """The nodes with this key, paused or not. A small page first, as a few settle most questions."""
        selector = f"{KEY_LABEL} in ({key},{PAUSED}{key})"
        nodes = self.cluster.items(NODES, first_page=10, labelSelector=selector)
        return (node["metadata"]["name"] for node in nodes)

    def put(self, key: str, variant: Variant) -> None:
        for kind, wanted in (
            (_MAPS, objects.config_map(key, variant)),
            (_SETS, objects.daemon_set(key, variant)),
        ):
            live = self.cluster.get(kind, wanted["metadata"]["name"])
            if live is None:
                self.cluster.create(kind, wanted, dry_run=self.dry_run)
            elif not objects.holds(live, wanted):
                self.cluster.replace(kind, live, wanted, dry_run=self.dry_run)
            else:
                continue
            self._note(wanted["kind"], wanted, _shown(live, wanted), _shown(wanted, wanted))

    def label(self, node: str, before: str | None, after: str | None) -> None:
        if before != after:
            self.cluster.merge(
                NODES, node, {"metadata": {"labels": {KEY_LABEL: after}}}, dry_run=self.dry_run
            )
            self.diff.append(
                diff_entry(f"Node {node}", *(f"{KEY_LABEL}={it}\n" * bool(it) for it in (before, after)))
            )

    def sweep(self, node: str, its_key: str | None) -> None:
        """Delete what no node uses. A ConfigMap stays while anything in the namespace refers to it."""

        @cache
        def needed(key: str) -> bool:
            # In a dry run, the cluster does not show this node's new label.
            return key == its_key or any(name != node for name in self.members(key))

        for found in self.cluster.items(_SETS, labelSelector=KEY_LABEL):
            if not (other_owner(found) or needed(objects.key_of(found))):
                self.cluster.delete(_SETS, found, dry_run=self.dry_run)
                self._note("DaemonSet", found, "(no node runs it)\n", "")
        for found in self.cluster.items(_MAPS, labelSelector=KEY_LABEL):
            unused = not (other_owner(found) or needed(objects.key_of(found)))
            if unused and not users.of_config_map(
                self.cluster, NAMESPACE, found["metadata"]["name"], KEY_LABEL
            ):
                self.cluster.delete(_MAPS, found, dry_run=self.dry_run)
                self._note("ConfigMap", found, _shown(found, found), "")

    def pods(self, node: str) -> list[Object]:
        return list(self.cluster.items(_PODS, labelSelector=KEY_LABEL, fieldSelector=f"spec.nodeName={node}"))

    def replace_pods(self, node: str, uids: Collection[str]) -> bool:
        """Returns whether the node still had one of these."""
        found = [pod for pod in self.pods(node) if pod["metadata"]["uid"] in uids]
        for pod in found:
            self.cluster.delete(_PODS, pod, dry_run=self.dry_run)
            self._note("Pod", pod, "(does not serve)\n", "")
        return bool(found)

    def await_no_pod(self, node: str, seconds: float) -> None:
        if not self.dry_run and not until(lambda: not self.pods(node), seconds):
            raise GpunodeError(
                f"The plugin's pod on {node} has not ended in {seconds:g} s. See that its kubelet runs."
            )

    def await_pod(self, node: str, variant: Variant, seconds: float) -> None:
        """An outdated pod is deleted, as a rolling update would take the nodes one at a time."""
        trouble = "There is none. See `kubectl describe daemonset`."

        def settled() -> bool:
            nonlocal trouble
            for pod in self.pods(node):
                if "deletionTimestamp" in pod["metadata"]:
                    continue
                if {"name": VARIABLE, "value": variant.digest} not in pod["spec"]["containers"][0]["env"]:
                    self.cluster.delete(_PODS, pod, dry_run=False)
                    continue
                (status,) = pod["status"].get("containerStatuses") or [{}]
                trouble = "" if status.get("ready") else _trouble(pod, status)
                return not trouble or status.get("state", {}).get("waiting", {}).get("reason") in _HOPELESS
            return False

        until(lambda: lookup.patiently(settled, seconds), seconds)
        if trouble:
            raise GpunodeError(f"The plugin's pod on {node} does not run. {trouble}")

    def _note(self, kind: str, found: Object, before: str, after: str) -> None:
        self.diff.append(diff_entry(f"{kind} {found['metadata']['name']}", before, after))


def _trouble(pod: Object, status: Object) -> str:
    states = [*status.get("state", {}).values(), *status.get("lastState", {}).values(), pod["status"]]
    words = [str(state[key]).strip() for state in states for key in ("reason", "message") if state.get(key)]
    return " ".join([*words, f"See `kubectl -n {NAMESPACE} describe pod {pod['metadata']['name']}`."])


def _shown(found: Object | None, like: Object) -> str:
    """The config or the pod, without the server's defaults."""
    if found is None or "data" in like:
        return "".join((found or {}).get("data", {}).values())
    return yaml.safe_dump(
        json.loads(json.dumps(_within(found["spec"]["template"], like["spec"]["template"])))
    )


def _within(live: Any, wanted: Any) -> Any:
    if isinstance(live, dict) and isinstance(wanted, dict):
        return {key: _within(live[key], wanted[key]) for key in wanted if key in live}
    if isinstance(live, list) and isinstance(wanted, list):
        return [*map(_within, live, wanted), *live[len(wanted) :]]
    return live
