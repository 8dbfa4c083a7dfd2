"""Downloads a repository's key or index, through the proxy that the environment names."""

from __future__ import annotations

import base64
import netrc
import ssl
from contextlib import suppress
from http.client import HTTPException
from urllib.parse import SplitResult, unquote, urlsplit
from urllib.request import HTTPSHandler, Request, build_opener

_TIMEOUT = 30
# A Python that is not the system's own may look for its authorities elsewhere.
_SYSTEM_AUTHORITIES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt")


def read(url: str, ca: str, most: int | None) -> bytes:
    """Return at most so many bytes. Given a `ca`, no other authority is trusted. Failures are OSErrors."""
    try:
        parts = urlsplit(url)
        bare = parts._replace(netloc=parts.netloc.rpartition("@")[2])
        request = Request(bare.geturl(), headers={"User-Agent": "gpunode.k8s"})
        if login := _login(parts):
            # A redirect may lead to another host, which must not get the password.
            request.add_unredirected_header("Authorization", f"Basic {base64.b64encode(login).decode()}")
        with build_opener(HTTPSHandler(context=_trusting(ca))).open(request, timeout=_TIMEOUT) as answer:
            return bytes(answer.read(most))
    except (ValueError, HTTPException) as error:
        raise OSError(str(error)) from error


def _login(parts: SplitResult) -> bytes | None:
    """The user and password that the URL has, or else those that ~/.netrc has for its host."""
    if parts.username:
        return unquote(f"{parts.username}:{parts.password or ''}").encode()
    with suppress(OSError, netrc.NetrcParseError):
        if found := netrc.netrc().authenticators(parts.hostname or ""):
            return f"{found[0]}:{found[2]}".encode()
    return None


def _trusting(ca: str) -> ssl.SSLContext:
    context = ssl.create_default_context(cadata=ca or None)
    for path in () if ca else _SYSTEM_AUTHORITIES:
        with suppress(OSError):
            context.load_verify_locations(path)
    return context
