"""The HTTP side of the metrics.

prometheus_client's own server asks DNS for its name before it listens, keeps a thread for every silent
client without limit, and cannot fall back from IPv6 to IPv4.
"""

from __future__ import annotations

import errno
import logging
import socket
import socketserver
import sys
import threading
from typing import Any

from prometheus_client import CollectorRegistry, MetricsHandler
from prometheus_client.registry import Collector

from ...module_utils.base.errors import METRICS_PROBLEM, GpunodeError

log = logging.getLogger(__name__)

_MOST_CLIENTS = 16
_SILENCE_SECONDS = 10
_FIXES = {
    errno.EADDRINUSE: "Stop the program that listens there, or give --metrics-address another port.",
    errno.EACCES: "Give --metrics-address a port above 1023.",
    errno.EAFNOSUPPORT: "Check that the node has this kind of address, and that the unit may use it.",
}


def listen(address: tuple[str, int], collector: Collector) -> None:
    host, port = address
    try:
        server = _Server(*resolve(host, port), collector)
    except (OSError, UnicodeError) as error:
        shown = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        cause = getattr(error, "strerror", None) or "not a host name"
        fix = _FIXES.get(getattr(error, "errno", 0), "Give --metrics-address an address of this node.")
        raise GpunodeError(f"{METRICS_PROBLEM} {shown}: {cause}. {fix}") from error
    # Nothing shuts it down, so it need not wake to look.
    threading.Thread(target=server.serve_forever, args=(3600,), name="metrics", daemon=True).start()


def resolve(host: str, port: int) -> tuple[socket.AddressFamily, Any]:
    """The family and the address to bind."""
    host = host or ("::" if socket.has_dualstack_ipv6() else "0.0.0.0")
    found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    # IPv4 first: localhost also names ::1 on a node that has IPv6 turned off.
    family, _, _, _, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
    return family, address


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 4 * _MOST_CLIENTS

    def __init__(self, family: socket.AddressFamily, address: Any, collector: Collector) -> None:
        self.address_family = family
        self._room = threading.Semaphore(_MOST_CLIENTS)
        registry = CollectorRegistry()
        registry.register(collector)
        super().__init__(address, MetricsHandler.factory(registry))

    def server_bind(self) -> None:
        if self.address_family == socket.AF_INET6:
            self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        super().server_bind()

    def process_request(self, request: Any, client_address: Any) -> None:
        request.settimeout(_SILENCE_SECONDS)
        self._room.acquire()
        try:
            super().process_request(request, client_address)
        except RuntimeError:  # No thread could start.
            self._room.release()
            raise

    def process_request_thread(self, request: Any, client_address: Any) -> None:
        try:
            super().process_request_thread(request, client_address)
        finally:
            self._room.release()

    def handle_error(self, request: Any, client_address: Any) -> None:
        # A client that hangs up is not worth a line in the journal.
        if not isinstance(sys.exc_info()[1], OSError):
            log.exception("A scrape failed")
