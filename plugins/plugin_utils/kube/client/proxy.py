"""Chooses the proxy for an API server as kubectl does: proxy-url, or else Go's rules for the environment."""

from __future__ import annotations

import os
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import ip_address, ip_network
from urllib.parse import SplitResult, unquote, urlsplit

from ....module_utils.base.errors import GpunodeError
from .kubeconfig import Entry

_PORTS = {"http": 80, "https": 443, "socks5": 1080, "socks5h": 1080}
_FORM = "is not an http, https or socks5 URL. Correct it, and percent-encode any password in it."


@dataclass(frozen=True)
class Proxy:
    url: str
    """Without the username and password."""
    source: str
    """The key or variable that names it."""
    username: str
    password: str = field(repr=False)


def choose(cluster: Entry, server: SplitResult) -> Proxy | None:
    if given := cluster.get("proxy-url"):
        if proxy := _parse(given, "proxy-url"):
            return proxy
        raise cluster.error(f"proxy-url {_FORM}")
    variable, given = _environment(f"{server.scheme}_proxy")
    host, port = server.hostname or "", server.port or _PORTS[server.scheme]
    exceptions = _environment("no_proxy")[1].lower().split(",")
    if not given or is_loopback(host) or any(_matches(it.strip(), host, port) for it in exceptions):
        return None
    if proxy := _parse(given if "://" in given else f"http://{given}", variable):
        return proxy
    raise GpunodeError(f"The controller's {variable} {_FORM}")


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _environment(name: str) -> tuple[str, str]:
    """The variable in force and its value. The name in capitals comes first."""
    name = name.upper() if os.environ.get(name.upper()) else name
    return name, os.environ.get(name, "")


def _parse(text: str, source: str) -> Proxy | None:
    with suppress(ValueError):
        url = urlsplit(text)
        # A bare / ? or # in a password ends the host early, and would put the password's start in its place.
        if url.scheme in _PORTS and url.hostname and "@" not in url.path + url.query + url.fragment:
            host = f"[{url.hostname}]" if ":" in url.hostname else url.hostname
            address = f"{url.scheme}://{host}:{url.port or _PORTS[url.scheme]}"
            return Proxy(address, source, unquote(url.username or ""), unquote(url.password or ""))
    return None


def _matches(pattern: str, host: str, port: int) -> bool:
    """Whether an item of NO_PROXY covers the server. Names are not resolved."""
    if pattern == "*":
        return True
    name, _, only_port = pattern.rpartition(":")
    if pattern.count(":") != 1 and not name.endswith("]"):
        name, only_port = pattern, ""
    if not name or only_port not in ("", str(port)):
        return False
    try:
        address = ip_address(host)
    except ValueError:
        # example.com covers itself and its subdomains, and .example.com or *.example.com only those.
        name = name.removeprefix("*") if name.startswith("*.") else name
        return host.endswith(name) if name.startswith(".") else f".{host}".endswith(f".{name}")
    with suppress(ValueError):
        return address in ip_network(name.strip("[]"), strict=False)
    return False
