"""A server's admin kubeconfig, made fit for use on the controller."""

from __future__ import annotations

from typing import Any

from ....module_utils.base.errors import GpunodeError
from . import kubeconfig
from .proxy import is_loopback

# Any other key could name a file on the controller, a program to run there, or turn TLS checks off.
_CLUSTER_KEYS = ("server", "certificate-authority-data", "tls-server-name", "disable-compression")
_CREDENTIAL_KEYS = ("client-certificate-data", "client-key-data", "token")
_USER_KEYS = (*_CREDENTIAL_KEYS, "as", "as-uid", "as-groups", "as-user-extra")


def adapt(text: str, origin: str, context: str | None, address: str | None) -> dict[str, Any]:
    """One context's server and credentials. `address` takes the place of a loopback one."""
    document = kubeconfig.Document(origin, kubeconfig.parse(text, origin))
    cluster, user = kubeconfig.select([document], context)
    kept = {key: cluster.get(key) for key in _CLUSTER_KEYS if cluster.get(key)}
    identity = {key: user.get(key) for key in _USER_KEYS if user.get(key)}
    server = kubeconfig.server_url(cluster)
    has_credentials = any(key in identity for key in _CREDENTIAL_KEYS)
    if not (server.scheme == "https" and "certificate-authority-data" in kept and has_credentials):
        raise GpunodeError(
            f"{origin} does not itself hold an https server, its certificate authority, and a key or token. "
            "Copy the output of `kubectl config view --flatten` to the controller, and name it in "
            "gpunode_kubeconfig."
        )
    name = server.hostname or ""
    if address and (is_loopback(name) or name in ("0.0.0.0", "::")):
        # The certificate is still checked, against the name that it was made for.
        kept.setdefault("tls-server-name", name)
        host = f"[{address}]" if ":" in address else address
        kept["server"] = server._replace(netloc=f"{host}:{server.port or 443}").geturl()
    label = context or "admin"
    return {
        "clusters": [{"name": label, "cluster": kept}],
        "users": [{"name": label, "user": identity}],
        "contexts": [{"name": label, "context": {"cluster": label, "user": label}}],
        "current-context": label,
    }
