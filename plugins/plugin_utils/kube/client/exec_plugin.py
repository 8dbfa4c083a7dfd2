"""Runs a kubeconfig's credential plugin, once for all the hosts and tasks of an Ansible run."""

from __future__ import annotations

import base64
import json
import math
import os
import shutil
import subprocess
import time
from datetime import datetime
from typing import Any

from ....module_utils.base.errors import GpunodeError
from ...framework import run_memory
from .kubeconfig import Context, Entry

_V1, _V1BETA1 = "client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1"
_EXTENSION = "client.authentication.k8s.io/exec"
_CLUSTER_KEYS = ("server", "tls-server-name", "insecure-skip-tls-verify", "proxy-url", "disable-compression")
_TIMEOUT_SECONDS = 60
# A failure or a rejected credential stands for this long, or each host would run the plugin in its turn.
_RETRY_SECONDS = 30
_LOG_IN = "Run `kubectl get nodes` on the controller, which shows its messages and lets you log in."


class ExecPlugin:
    def __init__(self, context: Context) -> None:
        self._user = user = context.user
        self._config = config = user.get("exec")
        _check(user, config)
        self.name: str = config["command"]
        self._command = str(user.path(self.name)) if os.sep in self.name else self.name
        if " -" in self.name and not shutil.which(self._command):
            # Later messages quote the command, and an argument may be a secret.
            raise user.error("exec.command holds arguments. Move them to the list exec.args.")
        spec: dict[str, Any] = {"interactive": False}
        if config.get("provideClusterInfo"):
            spec["cluster"] = _cluster_info(context.cluster)
        request = {"kind": "ExecCredential", "apiVersion": config["apiVersion"], "spec": spec}
        self._environment = {it["name"]: it.get("value") or "" for it in config.get("env") or ()}
        self._environment["KUBERNETES_EXEC_INFO"] = json.dumps(request, default=str)
        self._arguments = list(config.get("args") or ())
        self._key = (context.cluster.get("server"), self._command, self._arguments, self._environment)

    def credential(self, *, rejected: bool) -> tuple[str, str]:
        """The token, and the certificate with its key. They are kept until they expire or are rejected."""
        with run_memory.entry("exec", *self._key) as kept:
            doubtful = rejected or "error" in kept
            if time.time() >= kept.get("expires", 0) or (doubtful and time.time() >= kept["retry"]):
                try:
                    outcome = self._parse(self._run())
                except GpunodeError as error:
                    outcome = {"error": str(error), "expires": math.inf}
                kept.clear()
                kept.update(outcome, retry=time.time() + _RETRY_SECONDS)
        if "error" in kept:
            raise GpunodeError(kept["error"])
        return kept["token"], kept["key_pair"]

    def _run(self) -> bytes:
        # kubectl searches its own PATH, and not one that the plugin's env sets.
        program = shutil.which(self._command)
        if not program:
            hint = " ".join((self._config.get("installHint") or "").split())
            raise self._error(f"is not on the controller, or is not executable. Install it. {hint}".strip())
        try:
            # What it prints is never shown, as that may hold a credential.
            done = subprocess.run(
                [program, *self._arguments],
                env={**os.environ, **self._environment},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                timeout=_TIMEOUT_SECONDS,
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise self._error(f"gave no answer in {_TIMEOUT_SECONDS} s. {_LOG_IN}") from None
        except (OSError, ValueError) as error:
            raise self._error(f"cannot be started: {error}. Check its command, args and env.") from None
        if done.returncode:
            raise self._error(
                f"failed with exit code {done.returncode}, as when a login has expired. {_LOG_IN}"
            )
        return done.stdout

    def _parse(self, output: bytes) -> dict[str, Any]:
        version = self._config["apiVersion"]
        try:
            answer = json.loads(output)
            status = answer["status"]
            token, certificate, key, expiry = (
                (status.get(name) or "").strip()
                for name in ("token", "clientCertificateData", "clientKeyData", "expirationTimestamp")
            )
            expires = datetime.fromisoformat(expiry).timestamp() if expiry else math.inf
        except (ValueError, LookupError, TypeError, AttributeError):
            raise self._error(f"did not print an ExecCredential in JSON. {_LOG_IN}") from None
        if answer.get("apiVersion") != version:
            raise self._error(f"did not answer in {version}. Update it, or correct exec.apiVersion.")
        if bool(certificate) != bool(key) or not (token or key):
            raise self._error(f"gave neither a token nor a certificate with its key. {_LOG_IN}")
        return {"token": token, "key_pair": f"{certificate}\n{key}\n" if key else "", "expires": expires}

    def _error(self, problem: str) -> GpunodeError:
        return self._user.error(f"the exec plugin {self.name} {problem}")


def _check(user: Entry, config: dict[str, Any]) -> None:
    version = config.get("apiVersion")
    mode = config.get("interactiveMode") or ("IfAvailable" if version == _V1BETA1 else None)
    if not config.get("command"):
        raise user.error("exec.command is not set. Name the plugin there.")
    if version not in (_V1, _V1BETA1):
        raise user.error(f"exec.apiVersion must be {_V1} or {_V1BETA1}. Fetch a new kubeconfig.")
    if mode not in ("Never", "IfAvailable"):
        raise user.error("exec.interactiveMode must be Never or IfAvailable, as a play has no terminal.")
    if not all(it.get("name") for it in config.get("env") or ()):
        raise user.error("an item of exec.env has no name. Give it one.")


def _cluster_info(cluster: Entry) -> dict[str, Any]:
    info = {key: cluster.get(key) for key in _CLUSTER_KEYS if cluster.get(key)}
    if authority := cluster.pem("certificate-authority"):
        info["certificate-authority-data"] = base64.b64encode(authority).decode()
    extensions = {it.get("name"): it.get("extension") for it in cluster.get("extensions") or ()}
    return {**info, "config": extensions.get(_EXTENSION)}
