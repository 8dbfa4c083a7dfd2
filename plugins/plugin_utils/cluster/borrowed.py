"""A server's admin kubeconfig, made fit for use on the controller."""

from __future__ import annotations

from ipaddress import ip_address
from typing import Any
from urllib.parse import urlsplit

import yaml

from ...module_utils.core.errors import GpunodeError
from .transport import not_yaml

# Any other key could name a file on the controller, a program to run there, or turn TLS checks off.
_CLUSTER_KEYS = ("server", "certificate-authority-data", "tls-server-name")
_USER_KEYS = ("client-certificate-data", "client-key-data", "token")


def adapt(text: str, origin: str, context: str | None, address: str | None) -> dict[str, Any]:
    """One context's server and credentials. `address` takes the place of a loopback one."""
    try:
        cluster, user = _chosen(yaml.safe_load(text), context)
        kept = {key: str(cluster[key]) for key in _CLUSTER_KEYS if cluster.get(key)}
        credentials = {key: str(user[key]) for key in _USER_KEYS if user.get(key)}
        server = urlsplit(kept["server"])
        name, port = server.hostname or "", server.port or 443
    except yaml.YAMLError as error:
        raise not_yaml(origin, error) from None
    except (LookupError, TypeError, AttributeError, ValueError):
        which = f"context {context}" if context else "current context"
        fix = "Unset gpunode_kube_context, or check" if context else "Check"
        raise GpunodeError(
            f"{origin} has no {which} with a server and a user. {fix} it there with `kubectl config view`."
        ) from None
    if not (server.scheme == "https" and "certificate-authority-data" in kept and credentials):
        raise GpunodeError(
            f"{origin} does not itself hold an https server, its certificate authority, and a key or token. "
            "Copy the output of `kubectl config view --flatten` to the controller, and name it in "
            "gpunode_kubeconfig."
        )
    if address and _is_loopback(name):
        # The certificate is still checked, against the name that it was made for.
        kept.setdefault("tls-server-name", name)
        host = f"[{address}]" if ":" in address else address
        kept["server"] = server._replace(netloc=f"{host}:{port}").geturl()
    label = context or "admin"
    return {
        "clusters": [{"name": label, "cluster": kept}],
        "users": [{"name": label, "user": credentials}],
        "contexts": [{"name": label, "context": {"cluster": label, "user": label}}],
        "current-context": label,
    }


def _chosen(kubeconfig: Any, context: str | None) -> tuple[Any, Any]:
    def named(kind: str, name: str) -> Any:
        return {item["name"]: item[kind] for item in kubeconfig[f"{kind}s"]}[name]

    chosen = named("context", context or kubeconfig["current-context"])
    return named("cluster", chosen["cluster"]), named("user", chosen["user"])


def _is_loopback(name: str) -> bool:
    try:
        return ip_address(name).is_loopback or ip_address(name).is_unspecified
    except ValueError:
        return name == "localhost"
