import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from ansible_collections.gpunode.k8s.plugins.module_utils.packages import repository


class Echo(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(302 if self.path == "/moved" else 200)
        self.send_header("Location", "/key")
        self.end_headers()
        self.wfile.write(f"{self.path} {self.headers['Authorization']}".encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def address(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Echo) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_password_is_sent_and_does_not_follow_a_redirect(address):
    assert repository.read(f"http://a:b%40@{address}/key", "", None) == b"/key Basic YTpiQA=="
    assert repository.read(f"http://a:b@{address}/moved", "", None) == b"/key None"


def test_netrc_gives_the_login(address, tmp_path):
    (tmp_path / ".netrc").write_text("machine 127.0.0.1 login a password b@\n")
    (tmp_path / ".netrc").chmod(0o600)
    assert repository.read(f"http://{address}/key", "", None) == b"/key Basic YTpiQA=="


def test_the_proxy_is_used_and_the_size_is_limited(address, monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://{address}")
    assert repository.read("http://localhost/key", "", 20) == b"http://localhost/key"


def test_a_malformed_url_is_an_os_error():
    with pytest.raises(OSError, match="nonnumeric port"):
        repository.read("http://127.0.0.1:port/key", "", None)
