"""From a kubeconfig to HTTP requests. No other file imports the kubernetes client.

The client's generated API classes are left out: loading them takes over a second in every task's process.
"""

from __future__ import annotations

import os
import ssl
from contextlib import suppress
from pathlib import Path
from typing import Any, Union

import yaml
from ansible import constants

from ...module_utils.core.errors import GpunodeError
from ..action import require

# Ansible loads an action before it forks a process for each host, so an import here is paid for only once.
with suppress(ImportError):
    from kubernetes import client, config
    from urllib3.exceptions import HTTPError, SSLError
    from urllib3.util.ssl_ import create_urllib3_context

Kubeconfig = Union[str, dict[str, Any], None]

_DEFAULT_KUBECONFIG = "~/.kube/config"
_REQUEST_TIMEOUT = 15


class UnavailableError(GpunodeError):
    """The API server did not answer this time, or another writer came first."""


def controller_has_kubeconfig() -> bool:
    return bool(_named_by_environment()) or _exists(_DEFAULT_KUBECONFIG)


class Transport:
    def __init__(self, kubeconfig: Kubeconfig, context: str | None, host: str | None = None) -> None:
        """Load the credentials, which came from `host` if one is named. Nothing is sent yet."""
        require("kubernetes")
        kubeconfig = kubeconfig or _named_by_environment() or _DEFAULT_KUBECONFIG
        self._configuration = client.Configuration()
        if isinstance(kubeconfig, dict):
            origin = f"The kubeconfig of {host}" if host else "The given kubeconfig"
        elif not isinstance(kubeconfig, str):
            raise GpunodeError(
                "kubeconfig is neither a path nor a dictionary. Join several paths with colons."
            )
        elif _exists(kubeconfig):
            origin = f"The kubeconfig {kubeconfig}"
        else:
            raise GpunodeError(
                f"The kubeconfig {kubeconfig} does not exist on the controller. Copy the cluster's "
                "kubeconfig there, name another in gpunode_kubeconfig (the module's option is kubeconfig), "
                "or name a server to read it from in gpunode_kubeconfig_host."
            )
        self._pool = self._load(kubeconfig, context or os.environ.get("K8S_AUTH_CONTEXT") or None, origin)
        self.server: str = self._configuration.host.rstrip("/")
        self._advice = (
            f"Check that {host} runs it, and that the controller reaches that port at its ansible_host."
            if host
            else "Check the server and its certificate authority in the kubeconfig."
        )

    def send(self, method: str, target: str, body: str | None) -> Any:
        """The response, whatever its status."""
        media_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Accept": "application/json", "Content-Type": media_type, "User-Agent": "gpunode.k8s"}
        # The server compresses only large answers, such as a page of nodes.
        headers["Accept-Encoding"] = "gzip"
        for credential in self._configuration.auth_settings().values():
            # A token's file usually ends in a newline.
            value = (credential["value"] or "").strip()
            if not (value.isascii() and value.isprintable()):
                # http.client's own error would quote it.
                raise GpunodeError("The kubeconfig's token is not one line of ASCII text. Fetch it again.")
            if value:
                headers[credential["key"]] = value
        try:
            return self._pool.request(
                method, self.server + target, body=body, headers=headers, timeout=_REQUEST_TIMEOUT, retries=0
            )
        except (HTTPError, OSError, ValueError) as error:
            reason = getattr(error, "reason", None) or error
            kind = GpunodeError if isinstance(reason, SSLError) else UnavailableError
            raise kind(
                f"The controller cannot reach the API server {self.server}: {reason}. {self._advice}"
            ) from error

    def _load(self, kubeconfig: str | dict[str, Any], context: str | None, origin: str) -> Any:
        load = config.load_kube_config if isinstance(kubeconfig, str) else config.load_kube_config_from_dict
        folder = constants.DEFAULT_LOCAL_TMP
        try:
            load(kubeconfig, context, self._configuration, persist_config=False, temp_file_path=folder)
            return _pool(self._configuration)
        except yaml.YAMLError as error:
            raise not_yaml(origin, error) from None
        except (config.ConfigException, OSError, ValueError, TypeError, AttributeError) as error:
            raise GpunodeError(
                f"{origin} cannot be used: {error}. Check it with `kubectl config view`."
            ) from error
        finally:
            # The client leaves its key files for an exit handler, which Ansible's workers never run.
            config.kube_config._cleanup_temp_files()


def not_yaml(origin: str, error: yaml.YAMLError) -> GpunodeError:
    """The parser's own message would quote the file, which holds credentials."""
    mark = getattr(error, "problem_mark", None)
    return GpunodeError(f"{origin} is not valid YAML at line {mark.line + 1 if mark else 1}. Fetch it again.")


def _pool(configuration: Any) -> Any:
    """The client's connection pool, with the certificates and the key in memory instead of in files."""
    pool = client.rest.RESTClientObject(configuration).pool_manager
    tls = create_urllib3_context(cert_reqs=ssl.CERT_REQUIRED if configuration.verify_ssl else ssl.CERT_NONE)
    if configuration.ssl_ca_cert:
        tls.load_verify_locations(configuration.ssl_ca_cert)
    elif configuration.host.startswith("https"):
        tls.load_default_certs()
    if configuration.cert_file:
        tls.load_cert_chain(configuration.cert_file, configuration.key_file)
    pool.connection_pool_kw.update(ssl_context=tls, ca_certs=None, cert_file=None, key_file=None)
    return pool


def _named_by_environment() -> str | None:
    return os.environ.get("K8S_AUTH_KUBECONFIG") or os.environ.get("KUBECONFIG")


def _exists(paths: str) -> bool:
    return any(Path(path).expanduser().is_file() for path in paths.split(os.pathsep))
