"""Preflight's test that the API server answers and accepts the credentials."""

from __future__ import annotations

from functools import partial

from ...module_utils.base.errors import GpunodeError
from ...module_utils.base.waiting import Deadline
from ..framework import run_memory
from ..framework.task import Task
from . import access, host, listing, lookup
from .client.api import Cluster, ForbiddenError, UnavailableError

_PROBE_SECONDS = 10


def probe(task: Task) -> None:
    """Test that the API server answers and accepts the credentials."""
    cluster = host.connect(task)
    try:
        _ask(cluster, task.id, host.node_name(task) or host.describe(task, task.facts).names[0])
    except UnavailableError as error:
        if not access.is_server(task):
            raise
        task.warn(f"{error} The play goes on, as it may bring this server back.")


def _ask(cluster: Cluster, task: str, node_name: str) -> None:
    """Ask for the cluster's size. A run asks that only once, and needs it later to decide how to read nodes.

    The hosts of a `task` share a failure too, or each would wait for the same timeout in turn.
    """
    with run_memory.entry("probe", cluster.identity, task) as failure:
        if not failure:
            try:
                Deadline(_PROBE_SECONDS).retry(partial(listing.size, cluster), lookup.TRANSIENT)
            except GpunodeError as error:
                failure.update(kind=type(error).__name__, message=str(error))
    if failure.get("kind") == ForbiddenError.__name__:
        # A user who may not list nodes gets by, if the host's own can be read by its name.
        cluster.node(node_name)
    elif failure:
        unavailable = failure["kind"] == UnavailableError.__name__
        raise (UnavailableError if unavailable else GpunodeError)(failure["message"])
