"""What a kubeconfig's user presents to the API server, chosen in kubectl's order."""

from __future__ import annotations

import base64
import json
import time
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import quote

from ....module_utils.base.errors import GpunodeError
from .exec_plugin import ExecPlugin
from .kubeconfig import Context, Entry

_USE_EXEC = "Change to an exec plugin"


class Credential(NamedTuple):
    authorization: str = ""
    """The value of that header."""
    key_pair: bytes = b""
    """The client certificate and its key, in PEM."""


class Login:
    """Checks the user when it is made. An exec plugin is not run before the first request."""

    def __init__(self, context: Context) -> None:
        self._user = user = context.user
        self.key_pair = _key_pair(user)
        has_token = user.get("token") or user.get("tokenFile")
        if has_token and (user.get("username") or user.get("password")):
            raise user.error("both a token and a username or password are set. Remove one of them.")
        if user.get("exec") is not None and user.get("auth-provider") is not None:
            raise user.error("both exec and auth-provider are set. Remove auth-provider.")
        self._plugin = None if user.get("exec") is None else ExecPlugin(context)
        if has_token or user.get("username") or self.key_pair:
            self._plugin = None
        if not self._plugin and not any(self.credential()):
            raise user.error("there are no credentials. Give a user with a token, a certificate or exec.")

    @property
    def advice(self) -> str:
        """What to do when the server does not accept the credentials."""
        source = f"that {self._plugin.name} gave" if self._plugin else "in the kubeconfig"
        return (
            f"The credentials {source} for the user {self._user.name} have expired, or are for another "
            "cluster. Log in again or fetch a new kubeconfig, and check with `kubectl get nodes`."
        )

    def credential(self, *, rejected: bool = False) -> Credential:
        """The present one. `rejected` says that the server has answered 401 to the last."""
        if not self._plugin:
            return Credential(_authorization(self._user), self.key_pair)
        token, key_pair = self._plugin.credential(rejected=rejected)
        return Credential(
            _bearer(self._user, token, f"the token from {self._plugin.name}"), key_pair.encode()
        )


def basic(username: str, password: str) -> str:
    """The header value for basic authentication."""
    return "Basic " + base64.b64encode(f"{username}:{password}".encode()).decode()


def impersonation(user: Entry) -> list[tuple[str, str]]:
    """The headers that make the server treat a request as another user's."""
    headers = list(_impersonation(user))
    if headers and not user.get("as"):
        raise user.error("as-uid, as-groups and as-user-extra need a user in the key as. Set it.")
    if not all(value.isprintable() for _, value in headers):
        raise user.error("as, as-uid, as-groups or as-user-extra has a control character. Type it again.")
    # http.client writes a header in Latin-1, and the server reads it as UTF-8.
    return [(name, value.encode().decode("latin-1")) for name, value in headers]


def _impersonation(user: Entry) -> Iterator[tuple[str, str]]:
    for key, header in (("as", "Impersonate-User"), ("as-uid", "Impersonate-Uid")):
        if user.get(key):
            yield header, user.get(key)
    for group in user.get("as-groups") or ():
        yield "Impersonate-Group", group
    for key, values in (user.get("as-user-extra") or {}).items():
        for value in values or ():
            yield "Impersonate-Extra-" + quote(str(key), safe="!#$&'*+^`|"), value


def _key_pair(user: Entry) -> bytes:
    certificate = user.pem("client-certificate")
    if certificate is None:
        return b""
    key = user.pem("client-key")
    if key is None:
        raise user.error("the client certificate has no key. Set client-key or client-key-data.")
    return certificate + b"\n" + key


def _authorization(user: Entry) -> str:
    provider = user.get("auth-provider")
    if provider is not None and provider.get("name") != "oidc":
        raise user.error(
            f"the auth-provider {provider.get('name')} is one that kubectl no longer has. {_USE_EXEC}, such "
            "as gke-gcloud-auth-plugin or kubelogin."
        )
    if token := _token(user):
        return _bearer(user, token, "the token")
    if user.get("username"):
        return basic(user.get("username"), user.get("password") or "")
    return _bearer(user, _id_token(user), "the id-token") if provider else ""


def _token(user: Entry) -> str:
    """tokenFile is read anew for each request, and token stands in while it is missing or empty."""
    fixed = user.get("token") or ""
    if not user.get("tokenFile"):
        return fixed
    try:
        token = user.read("tokenFile").decode("utf-8-sig", errors="replace").strip() or fixed
    except GpunodeError:
        if not fixed:
            raise
        return fixed
    if not token:
        raise user.error("the file in tokenFile is empty. Put the token there.")
    return token


def _id_token(user: Entry) -> str:
    """It is never renewed here: that can use up the refresh token, unless the kubeconfig is rewritten."""
    token: str = (user.get("auth-provider").get("config") or {}).get("id-token") or ""
    try:
        valid = json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))["exp"] > time.time()
    except (LookupError, TypeError, ValueError):
        valid = False
    if not valid:
        raise user.error(
            "the auth-provider oidc has no id-token that is still valid. Run `kubectl get nodes`, which "
            f"renews it. {_USE_EXEC} such as kubelogin to have it renewed during a play."
        )
    return token


def _bearer(user: Entry, token: str, what: str) -> str:
    token = token.strip()
    if not (token.isascii() and token.isprintable()):
        # http.client's own error would quote it.
        raise user.error(f"{what} is not one line of ASCII text. Fetch it again.")
    return f"Bearer {token}" if token else ""
