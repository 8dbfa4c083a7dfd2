"""Which credentials a task uses: the controller's own, or the admin kubeconfig of a server."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from ansible.errors import AnsibleConnectionFailure

from ...module_utils.base.errors import GpunodeError
from ..framework import run_memory
from ..framework.action import ControllerAction
from .client import remote_kubeconfig
from .client.api import Cluster
from .client.kubeconfig import Kubeconfig, controller_has_kubeconfig

HOST_VARIABLE = "gpunode_kubeconfig_host"


def facts_of(action: ControllerAction) -> dict[str, Any]:
    """Those of node_facts, or none."""
    return action.task_vars.get("ansible_facts", {}).get("gpunode") or {}


def has_joined(facts: Any) -> bool:
    """False only where the facts say so."""
    return bool((facts.get("kubelet") or {}).get("joined", True))


def joined(action: ControllerAction) -> bool:
    return has_joined(facts_of(action))


def named_host(action: ControllerAction) -> str | None:
    name = action.values_of([HOST_VARIABLE]).get(HOST_VARIABLE)
    return str(name) if name else None


def connect(action: ControllerAction, kubeconfig: Kubeconfig, context: str | None) -> Cluster:
    """Load the credentials. Nothing is sent to the API server yet."""
    host = None if kubeconfig else named_host(action) or _itself(action)
    return Cluster(kubeconfig, context) if host is None else through(action, host, context)


def through(action: ControllerAction, host: str, context: str | None = None) -> Cluster:
    """The cluster as the admin kubeconfig of that server reaches it."""
    found = _borrow(action, host)
    config = remote_kubeconfig.adapt(found["text"], f"{found['path']} on {host}", context, found["address"])
    return Cluster(config, config["current-context"], host)


def is_server(action: ControllerAction) -> bool:
    return bool((facts_of(action).get("kubelet") or {}).get("admin_kubeconfig"))


def _itself(action: ControllerAction) -> str | None:
    borrows = is_server(action) and not controller_has_kubeconfig()
    return action.task_vars["inventory_hostname"] if borrows else None


def _borrow(action: ControllerAction, host: str) -> dict[str, Any]:
    """The first task of a play that is connected to the host reads the file for all the others."""
    task = action._task
    connected = (task.delegate_to or action.task_vars["inventory_hostname"]) == host
    with run_memory.entry("kubeconfig", host) as found:
        # All hosts of a task share a failure too, or each would wait for the same timeout in turn.
        occasion = task._uuid if "error" in found else task.get_play()._uuid
        if connected and found.get("occasion") != occasion:
            found.clear()
            try:
                found.update(_read(action), occasion=task.get_play()._uuid)
            except GpunodeError as error:
                found.update(error=str(error), occasion=task._uuid)
            except AnsibleConnectionFailure:
                # Its own text is censored, like all that this connection says.
                problem = f"Ansible cannot connect to it. `ansible {host} -m ping` says why."
                found.update(error=problem, occasion=task._uuid)
    if "error" in found:
        raise GpunodeError(f"The admin kubeconfig cannot be read from {host}. {found['error']}")
    if not found:
        raise GpunodeError(
            f"The kubeconfig of {host}, the {HOST_VARIABLE}, has not been read in this run. Apply the role "
            "gpunode.k8s.preflight first, or run gpunode.k8s.node_kubeconfig delegated to that host."
        )
    return found


def _read(action: ControllerAction) -> dict[str, Any]:
    result = action.on_node_unlogged("node_kubeconfig_file")
    connection = action._connection
    remote = getattr(connection, "host", None) or connection._play_context.remote_addr
    address = None if connection.transport == "local" else str(remote)
    return {"path": result["path"], "text": result["text"], "address": address}


def check_variables(values: Mapping[str, Any], inventory: Collection[str]) -> None:
    """Ansible would delegate to any name, and try it in the DNS."""
    host = values.get(HOST_VARIABLE)
    if host and values["gpunode_kubeconfig"]:
        raise GpunodeError(f"Both gpunode_kubeconfig and {HOST_VARIABLE} are set. Remove one of them.")
    if host and host not in inventory:
        raise GpunodeError(
            f"{HOST_VARIABLE} is {host}, and the inventory has no such host. Add the server to the "
            "inventory, in any group, and give its name there."
        )
