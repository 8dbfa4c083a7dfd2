"""Reading and changing the cluster's objects."""

from __future__ import annotations

import hashlib
import json
import random
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote, urlencode

from ....module_utils.base.errors import GpunodeError
from ...framework import run_memory
from .kubeconfig import Kubeconfig
from .transport import Transport
from .transport import UnavailableError as UnavailableError

Object = dict[str, Any]

NODES = "/api/v1/nodes"
_PODS = "/api/v1/pods"
_UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"
_PAGE = 500
_MOST_THROTTLED_SECONDS = 60


class ForbiddenError(GpunodeError):
    """The kubeconfig's user may not do that."""


class ConflictError(UnavailableError):
    """Another writer has changed the object since it was read."""


class _ExpiredError(UnavailableError):
    """The server has dropped the snapshot that a list's earlier pages came from."""

    def __init__(self, problem: str, token: str) -> None:
        super().__init__(problem)
        self.token = token


@dataclass(frozen=True)
class Node:
    name: str
    machine_id: str
    boot_id: str
    addresses: frozenset[str]
    capacity: dict[str, str]
    allocatable: dict[str, str]
    ready: str
    """True, False, or Unknown where the kubelet has stopped reporting."""
    labels: dict[str, str] = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)
    taints: tuple[dict[str, str], ...] = ()
    resource_version: str = ""
    cordoned: bool = False

    @classmethod
    def from_json(cls, node: dict[str, Any]) -> Node:
        status = node.get("status") or {}
        info = status.get("nodeInfo") or {}
        conditions = {condition["type"]: condition["status"] for condition in status.get("conditions") or ()}
        return cls(
            name=node["metadata"]["name"],
            machine_id=info.get("machineID", ""),
            boot_id=info.get("bootID", ""),
            addresses=frozenset(entry["address"].lower() for entry in status.get("addresses") or ()),
            capacity=status.get("capacity") or {},
            allocatable=status.get("allocatable") or {},
            ready=conditions.get("Ready", ""),
            labels=node["metadata"].get("labels") or {},
            annotations=node["metadata"].get("annotations") or {},
            taints=tuple((node.get("spec") or {}).get("taints") or ()),
            resource_version=node["metadata"].get("resourceVersion", ""),
            cordoned=bool((node.get("spec") or {}).get("unschedulable")),
        )

    @property
    def aliases(self) -> frozenset[str]:
        """What it can be found by, apart from its name."""
        return (self.addresses | {self.boot_id}) - {""}


class Cluster:
    """A `kind` is the path of a collection, such as NODES."""

    def __init__(self, kubeconfig: Kubeconfig, context: str | None, host: str | None = None) -> None:
        self._transport = Transport(kubeconfig, context, host)
        self.server = self._transport.server
        # The address would not do: a gateway serves several clusters at one, and users' rights differ.
        self.identity = hashlib.sha256(repr((self.server, kubeconfig, context)).encode()).hexdigest()

    def node(self, name: str) -> Node | None:
        found = self.get(NODES, name)
        return Node.from_json(found) if found else None

    def nodes_known_as(self, aliases: Collection[str]) -> list[Node]:
        nodes = map(Node.from_json, self.items(NODES))
        return [node for node in nodes if not node.aliases.isdisjoint(aliases)]

    def pods(self, node_name: str | None = None) -> Iterator[Object]:
        """Those that have not finished, on one node or anywhere."""
        where = f",spec.nodeName={node_name}" if node_name else ""
        return self.items(_PODS, fieldSelector=_UNFINISHED + where)

    def patch(self, node: Node, patch: Object, *, dry_run: bool) -> None:
        """Merge a patch into the node, provided that it is still as it was read."""
        metadata = {**patch.get("metadata", {}), "resourceVersion": node.resource_version}
        self.merge(NODES, node.name, {**patch, "metadata": metadata}, dry_run=dry_run)

    def get(self, kind: str, name: str) -> Object | None:
        return self._request("GET", "get and list" if kind == NODES else "get", kind, name)

    def count(self, kind: str) -> int:
        """The server's estimate, for the price of one object."""
        found = self._page(kind, {"limit": 1})
        return len(found["items"] or ()) + int(found.get("metadata", {}).get("remainingItemCount") or 0)

    def items(self, kind: str, first_page: int = _PAGE, **selectors: str) -> Iterator[Object]:
        query: Object = {**selectors, "limit": first_page}
        while found := self._page(kind, query):
            yield from found["items"] or ()
            if not (token := found.get("metadata", {}).get("continue")):
                return
            query.update({"continue": token, "limit": _PAGE})

    def create(self, kind: str, body: Object, *, dry_run: bool) -> None:
        self._request("POST", "create", kind, body=body, query=_dry(dry_run))

    def replace(self, kind: str, found: Object, body: Object, *, dry_run: bool) -> None:
        """Provided that it is still as it was read."""
        metadata = {**body["metadata"], "resourceVersion": found["metadata"]["resourceVersion"]}
        if (
            self._request(
                "PUT", "update", kind, metadata["name"], {**body, "metadata": metadata}, _dry(dry_run)
            )
            is None
        ):
            raise UnavailableError(f"{_plural(kind)}/{metadata['name']} was deleted meanwhile.")

    def merge(self, kind: str, name: str, patch: Object, *, dry_run: bool) -> None:
        if self._request("PATCH", "patch", kind, name, patch, _dry(dry_run)) is None:
            raise UnavailableError(
                f"{_plural(kind)}/{name} was deleted from the cluster at {self.server} meanwhile."
            )

    def delete(self, kind: str, found: Object, *, dry_run: bool, at_once: bool = False) -> bool:
        """Provided that it is still as it was read. False if it has gone already.

        `at_once` does not wait for the kubelet, and is only for a pod that runs nothing.
        """
        metadata = found["metadata"]
        options = {
            "preconditions": {key: metadata[key] for key in ("uid", "resourceVersion")},
            # With a body, the server passes over a dryRun in the query.
            "dryRun": ["All"] if dry_run else [],
            **({"gracePeriodSeconds": 0} if at_once else {}),
        }
        return self._request("DELETE", "delete", kind, metadata["name"], options) is not None

    def evict(self, pod: Object, *, dry_run: bool = False) -> None:
        """Raises UnavailableError while a disruption budget forbids it."""
        place = {key: pod["metadata"][key] for key in ("namespace", "name")}
        options = {"preconditions": {"uid": pod["metadata"]["uid"]}, "dryRun": ["All"] if dry_run else []}
        body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": place, "deleteOptions": options}
        path = "/api/v1/namespaces/{namespace}/pods/{name}".format(**place)
        self._request("POST", "create pods/eviction for", path, "eviction", body, _dry(dry_run))

    def merge_status(self, node_name: str, status: Object, *, dry_run: bool) -> None:
        path = f"{NODES}/{node_name}"
        self._request("PATCH", "patch nodes/status of", path, "status", {"status": status}, _dry(dry_run))

    def _page(self, kind: str, query: Object) -> Object:
        verbs = "get and list" if kind == NODES else "list"
        try:
            return self._request("GET", verbs, kind, query=query) or {}
        except _ExpiredError as error:
            # This token goes on after the same object, in a newer snapshot.
            return self._request("GET", verbs, kind, query={**query, "continue": error.token}) or {}

    def _request(
        self,
        method: str,
        verbs: str,
        kind: str,
        name: str | None = None,
        body: Object | None = None,
        query: Object | None = None,
    ) -> Object | None:
        """None where the object with that name does not exist."""
        target = f"{kind}/{quote(name, safe='')}" if name else kind
        target += f"?{urlencode(query)}" if query else ""
        response = self._send(method, target, None if body is None else json.dumps(body))
        if response.status == 404 and name:
            return None
        if not 200 <= response.status < 300:
            raise self._refusal(response, f"{verbs} {_plural(kind)}")
        try:
            found: Object = json.loads(response.data)
        except ValueError as error:
            raise UnavailableError(
                f"{self.server} does not answer in JSON, as an API server does. Check the kubeconfig."
            ) from error
        return found

    def _send(self, method: str, target: str, body: str | None) -> Any:
        """Again while the server says 429, which means that it has not acted on the request."""
        # To an eviction, 429 is the answer of a disruption budget, and the drain has its own patience.
        left = (
            0.0
            if method == "POST" and target.partition("?")[0].endswith("/eviction")
            else _MOST_THROTTLED_SECONDS
        )
        while (response := self._transport.send(method, target, body)).status == 429 and left:
            asked = response.headers.get("Retry-After", "")
            # The forks were turned away together, and should not come back together.
            pause = (int(asked) if asked.isdecimal() else 1) + random.uniform(0.1, 0.5)
            if self._gives_up(pause > left):
                break
            time.sleep(pause)
            left -= pause
        return response

    def _gives_up(self, exhausted: bool) -> bool:
        """Soon after another host has, too. Hosts that take turns would else wait one after the other."""
        with run_memory.entry("throttled", self.identity) as shared:
            if exhausted:
                shared["until"] = time.monotonic() + _MOST_THROTTLED_SECONDS
            return bool(time.monotonic() < shared.get("until", 0))

    def _refusal(self, response: Any, right: str) -> GpunodeError:
        problem = f"The API server {self.server} answered {response.status} {response.reason}."
        token = None
        # RBAC, an admission policy and a wrong value are told apart only by this message.
        with suppress(ValueError, TypeError, KeyError):
            status = json.loads(response.data)
            problem += f" It says: {status['message'].rstrip('.')}."
            token = (status.get("metadata") or {}).get("continue")
            causes = (status.get("details") or {}).get("causes") or ()
            problem += "".join(f" {it['message']}." for it in causes if it["reason"] == "DisruptionBudget")
        if response.status == 409:
            return ConflictError(problem)
        if response.status == 410 and token:
            return _ExpiredError(problem, token)
        if response.status in (410, 429) or response.status >= 500:
            return UnavailableError(problem)
        if response.status == 401:
            return GpunodeError(f"{problem} {self._transport.login_advice}")
        if response.status == 403:
            return ForbiddenError(f"{problem} Use a kubeconfig whose user may {right}.")
        return GpunodeError(problem)


def _plural(kind: str) -> str:
    return kind.rpartition("/")[2]


def _dry(dry_run: bool) -> Object:
    return {"dryRun": "All"} if dry_run else {}
