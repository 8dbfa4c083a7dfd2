"""Which Node object stands for a host."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import Callable, Protocol, TypeVar

from ...module_utils.base.errors import GpunodeError
from ...module_utils.base.names import DNS_SUBDOMAIN
from .client.api import Cluster, ConflictError, Node, UnavailableError

_MOST_CONFLICTS = 4

T = TypeVar("T")


@dataclass(frozen=True)
class Host:
    names: tuple[str, ...]
    """Names and addresses that it goes by, in lower case, the likeliest first."""
    machine_id: str = ""
    boot_id: str = ""


class Nodes(Protocol):
    """A cluster, or a listing of it."""

    server: str

    def node(self, name: str) -> Node | None: ...

    def nodes_known_as(self, aliases: Collection[str]) -> list[Node]: ...


class NodeNotFoundError(GpunodeError):
    """The node may still be about to register."""


# Worth another try: the API server is away, as after its runtime's restart, or the node is not there yet.
TRANSIENT = (UnavailableError, NodeNotFoundError)


def edit(cluster: Cluster, node: Node, change: Callable[[Node], T]) -> T:
    """Make a change that is guarded by the node's version, from a new reading whenever that is outdated."""
    for _ in range(_MOST_CONFLICTS):
        with suppress(ConflictError):
            return change(node)
        node = by_name(cluster, node.name)
    return change(node)


def by_name(cluster: Nodes, name: str) -> Node:
    node = cluster.node(name)
    if node is None:
        raise NodeNotFoundError(
            f"The cluster at {cluster.server} has no node {name}. `kubectl get nodes` lists those it has."
        )
    return node


def by_host(cluster: Nodes, host: Host) -> Node:
    """Try the host's names first, which needs no listing. Never take a node that is another machine."""
    strangers = []
    for name in filter(DNS_SUBDOMAIN.fullmatch, host.names):
        if node := cluster.node(name):
            if _could_be(node, host):
                return node
            strangers.append(name)
    nodes = [node for node in cluster.nodes_known_as([host.boot_id, *host.names]) if _could_be(node, host)]
    # A machine ID alone proves nothing, as cloned machines share it. Nodes in containers share a boot ID.
    same_boot = [node for node in nodes if host.boot_id and node.boot_id == host.boot_id]
    same_address = [node for node in same_boot or nodes if node.addresses.intersection(host.names)]
    matches = same_address or same_boot
    if len(matches) == 1:
        return matches[0]
    fix = "Name it in gpunode_node_name (the module's option is node)."
    if matches:
        raise GpunodeError(f"This host could be any of the nodes {', '.join(n.name for n in matches)}. {fix}")
    other = f" Its node {strangers[0]} is another machine." if strangers else ""
    raise NodeNotFoundError(
        f"The cluster at {cluster.server} has no node with this host's name ({', '.join(host.names)}), "
        f"address or boot ID.{other} Check that the host has joined, and that the kubeconfig is this "
        f"cluster's. {fix}"
    )


def _could_be(node: Node, host: Host) -> bool:
    if host.boot_id and node.boot_id == host.boot_id:
        return True
    return not (host.machine_id and node.machine_id) or node.machine_id == host.machine_id
