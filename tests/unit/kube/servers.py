"""API servers and proxies on loopback. A server answers with what it saw of the request."""

import base64
import json
import select
import socket
import ssl
import threading
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address
from socketserver import StreamRequestHandler
from types import SimpleNamespace

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

NAME = "api.example.test"  # Only the proxies know it.
PROXY_USER, PROXY_PASSWORD = "me", "secret:p@ss"
REVOKED = "secret-revoked"


def certify(name, issuer=None, *, authority=False, hosts=()):
    """With no key usage and no key identifier, like the authorities of MicroK8s and older EKS clusters."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    subject = x509.Name.from_rfc4514_string(f"CN={name}")
    draft = x509.CertificateBuilder(
        issuer.subject if issuer else subject,
        subject,
        key.public_key(),
        x509.random_serial_number(),
        now - timedelta(days=1),
        now + timedelta(days=1),
    ).add_extension(x509.BasicConstraints(authority, None), critical=True)
    if hosts:
        draft = draft.add_extension(x509.SubjectAlternativeName(hosts), critical=False)
    signed = draft.sign(issuer.signer if issuer else key, hashes.SHA256())
    pem, form = serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL
    return SimpleNamespace(
        subject=subject,
        signer=key,
        certificate=signed.public_bytes(pem).decode(),
        key=key.private_bytes(pem, form, serialization.NoEncryption()).decode(),
        locked_key=key.private_bytes(pem, form, serialization.BestAvailableEncryption(b"word")).decode(),
    )


class _Server(ThreadingHTTPServer):
    tls = None

    def finish_request(self, request, address):
        with suppress(OSError):
            if self.tls:
                request = self.tls.wrap_socket(request, server_side=True)
            with request:
                super().finish_request(request, address)


class _Api(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        peer = self.server.tls and self.connection.getpeercert()
        seen = {
            "server": self.server.name,
            "prefix": self.path.partition("/api/")[0],
            "authorization": self.headers["Authorization"],
            "certificate": peer["subject"][0][0][1] if peer else None,
            "gzip": self.headers["Accept-Encoding"] == "gzip",
            "as": sorted(
                f"{name.lower().removeprefix('impersonate-')}={value.encode('latin-1').decode()}"
                for name, value in self.headers.items()
                if name.startswith("Impersonate-")
            ),
        }
        self.server.log.append(seen)
        body = json.dumps(seen).encode()
        self.send_response(401 if REVOKED in str(seen["authorization"]) else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def _relay(handler, host, port):
    handler.server.log.append({"proxy": f"{handler.server.name} to {host}"})
    with socket.create_connection(("127.0.0.1", port)) as upstream:
        other = {handler.connection: upstream, upstream: handler.connection}
        while True:
            for ready in select.select(list(other), [], [])[0]:
                if not (data := ready.recv(65536)):
                    return
                other[ready].sendall(data)


class _Tunnel(_Api):
    def do_CONNECT(self):
        login = base64.b64encode(f"{PROXY_USER}:{PROXY_PASSWORD}".encode()).decode()
        allowed = self.headers["Proxy-Authorization"] == f"Basic {login}"
        self.send_response(200 if allowed else 407)
        self.end_headers()
        self.close_connection = True
        if allowed:
            host, _, port = self.path.rpartition(":")
            _relay(self, host, int(port))


class _Socks(StreamRequestHandler):
    """RFC 1928 with the login of RFC 1929, for a target that is given by name."""

    def handle(self):
        def counted(skip):
            return self.rfile.read(self.rfile.read(skip + 1)[-1]).decode()

        counted(1)
        self.wfile.write(b"\5\2")
        allowed = (counted(1), counted(0)) == (PROXY_USER, PROXY_PASSWORD)
        self.wfile.write(b"\1\0" if allowed else b"\1\1")
        if allowed:
            host, port = counted(4), int.from_bytes(self.rfile.read(2))
            self.wfile.write(b"\5\0\0\1" + bytes(6))
            _relay(self, host, port)


@contextmanager
def running(directory):
    """`ports` has each server's by its name, and `log` what they all saw."""
    authority = certify("authority", authority=True)
    intermediate = certify("intermediate", authority, authority=True)
    loopback, name = x509.IPAddress(ip_address("127.0.0.1")), x509.DNSName(NAME)
    usual = certify("api", authority, hosts=[loopback, name])
    kinds = {
        "staging": (_Api, usual),
        "prod": (_Api, usual),
        "named": (_Api, certify("api", authority, hosts=[name])),
        "chained": (_Api, certify("api", intermediate, hosts=[loopback])),
        "plain": (_Api, None),
        "http": (_Tunnel, None),
        "https": (_Tunnel, usual),
        "socks5": (_Socks, None),
    }
    found = SimpleNamespace(authority=authority, intermediate=intermediate, ports={}, log=[])
    found.client = certify("admin", authority)
    with ExitStack() as stack:
        for label, (handler, identity) in kinds.items():
            server = stack.enter_context(_Server(("127.0.0.1", 0), handler))
            server.name, server.log, found.ports[label] = label, found.log, server.server_port
            if identity:
                (directory / label).write_text(identity.certificate + identity.key)
                server.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
                server.tls.load_cert_chain(directory / label)
                server.tls.load_verify_locations(cadata=authority.certificate)
                server.tls.verify_mode = ssl.CERT_OPTIONAL
            threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
            stack.callback(server.shutdown)
        yield found
