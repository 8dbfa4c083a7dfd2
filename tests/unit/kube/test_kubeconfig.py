"""A kubeconfig means what it means to kubectl, or is refused by name."""

import multiprocessing
import os
import ssl
import sys
import time
import traceback
from datetime import UTC, datetime, timedelta
from http.client import HTTPSConnection
from pathlib import Path
from types import SimpleNamespace
from unittest import mock
from urllib.parse import urlsplit

import pytest
from ansible import constants
from unit.kube.kubeconfigs import CASES, USUAL, b64, controller, running, with_cluster_info
from unit.kube.servers import REVOKED

from ansible_collections.gpunode.k8s.plugins.module_utils.base.errors import GpunodeError
from ansible_collections.gpunode.k8s.plugins.plugin_utils.kube.client import credentials, proxy
from ansible_collections.gpunode.k8s.plugins.plugin_utils.kube.client.api import (
    NODES,
    Cluster,
    UnavailableError,
)

__all__ = ["controller", "running"]


def ask(controller, kubeconfig=None, context=None, requests=1):
    with mock.patch.dict(os.environ, controller.env, clear=True):
        cluster = Cluster(kubeconfig, context)
        return [cluster.get(NODES, "a") for _ in range(requests)][-1]


@pytest.fixture
def clock(monkeypatch):
    """Seconds to add to the time at which a plugin's credentials are judged."""
    clock = SimpleNamespace(ahead=0)
    monkeypatch.setattr(credentials, "time", SimpleNamespace(time=lambda: time.time() + clock.ahead))
    return clock


@pytest.mark.filterwarnings("ignore:Unverified HTTPS request")
@pytest.mark.parametrize("name", [name for name, case in CASES.items() if isinstance(case[1], dict)])
def test_it_is_honoured(controller, name):
    prepare, differences = CASES[name]
    prepare(controller)
    ask(controller)
    assert controller.seen == {**USUAL, **differences}
    assert [path for path in Path(constants.DEFAULT_LOCAL_TMP).glob("tmp*") if path.is_file()] == []


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if isinstance(case[1], str)])
def test_it_is_refused_by_name_with_no_secret_shown_or_sent(controller, name):
    prepare, message = CASES[name]
    prepare(controller)
    with pytest.raises(GpunodeError, match=message) as error:
        ask(controller)
    assert not isinstance(error.value, UnavailableError)
    assert "server" not in controller.seen
    text = "".join(traceback.format_exception(error.value, limit=0)).replace(str(controller.home), "")
    key = controller.servers.client.key
    assert [it for it in ("secret", key.splitlines()[1], b64(key)[60:100]) if it in text] == []


def test_the_cases_use_an_authority_that_strict_x509_rejects(running):
    strict = ssl.create_default_context(cadata=running.authority.certificate)
    strict.verify_flags |= ssl.VERIFY_X509_STRICT
    connection = HTTPSConnection("127.0.0.1", running.ports["staging"], context=strict)
    with pytest.raises(ssl.SSLCertVerificationError, match=r"(?i)key"):
        connection.connect()


def test_the_variables_outrank_the_environment(controller):
    both = f"{controller.write('a', controller.config())}:{controller.write('b', controller.config('prod'))}"
    controller.files(controller.config("plain"), K8S_AUTH_KUBECONFIG=both, K8S_AUTH_CONTEXT="prod")
    assert ask(controller)["server"] == "prod"
    assert ask(controller, context="staging")["server"] == "staging"
    assert ask(controller, "~/a:~/b", "staging")["server"] == "staging"
    assert (
        ask(controller, controller.config("chained", {"server": controller.url("prod")}), "chained")[
            "authorization"
        ]
        == "Bearer secret-chained"
    )


def test_a_pipe_and_an_endless_file_are_refused(controller):
    os.mkfifo(controller.home / "pipe")
    with pytest.raises(GpunodeError, match="it is a pipe"):
        ask(controller, "~/pipe")
    with pytest.raises(GpunodeError, match="larger than 8 MiB"):
        ask(controller, "/dev/zero")


def test_a_token_may_end_in_a_newline(controller):
    assert ask(controller, controller.config(user={"token": "secret-staging\n"})) == USUAL


def test_a_token_file_is_followed(controller):
    cluster = Cluster(controller.config(user={"tokenFile": controller.write("token", "old")}), None)
    controller.write("token", "new")
    assert cluster.get(NODES, "a")["authorization"] == "Bearer new"


def test_a_401_blames_the_login_and_not_the_rights(controller):
    with pytest.raises(
        GpunodeError, match=r"401 Unauthorized\. The credentials in the kubeconfig .* have expired"
    ):
        ask(controller, controller.config(user={"token": REVOKED}))
    assert len(controller.servers.log) == 1


def test_a_plugin_is_told_about_the_cluster_only_if_it_asks(controller):
    told = with_cluster_info(controller)
    ask(controller)
    controller.user(controller.plugin())
    ask(controller)
    assert controller.runs == [told, {**told, "spec": {"interactive": False}}]


def test_a_plugin_runs_once_for_all_forks_and_requests_until_its_token_expires(controller, clock):
    expiry = (datetime.now(UTC) + timedelta(minutes=4)).strftime("%Y-%m-%dT%H:%M:%SZ")
    controller.user(controller.plugin({"token": "secret-first", "expirationTimestamp": expiry}))
    fork = multiprocessing.get_context("fork")
    all_forked = fork.Barrier(3)

    def work():
        # A fork during a server thread's handshake could inherit one of OpenSSL's locks.
        all_forked.wait()
        ask(controller, requests=2)

    workers = [fork.Process(target=work) for _ in range(3)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert [it["authorization"] for it in controller.servers.log] == 6 * ["Bearer secret-first"]
    assert len(controller.runs) == 1
    controller.plugin({"token": "secret-second"})
    clock.ahead = 300
    assert ask(controller, requests=3)["authorization"] == "Bearer secret-second"
    assert len(controller.runs) == 2


def test_plugins_with_other_settings_share_nothing(controller):
    for profile in ("a", "b"):
        controller.user(controller.plugin({"token": profile}, env=[{"name": "PROFILE", "value": profile}]))
        assert ask(controller)["authorization"] == f"Bearer {profile}"


@pytest.mark.parametrize(
    ("fault", "message"),
    [({"status": {"token": REVOKED}}, "401 .* that bin/login gave"), ({"script": "exit 1"}, "exit code 1")],
)
def test_a_bad_login_is_tried_again_later_and_not_by_each_host(controller, clock, fault, message):
    controller.user(controller.plugin(**fault))
    for _ in range(3):
        with pytest.raises(GpunodeError, match=message):
            ask(controller)
    assert len(controller.runs) == 1
    controller.plugin()
    clock.ahead = 60
    assert ask(controller)["authorization"] == "Bearer secret-exec"


def test_a_plugin_that_waits_for_a_person_is_stopped(controller, monkeypatch):
    monkeypatch.setattr(credentials, "_TIMEOUT_SECONDS", 0.1)
    controller.user(controller.plugin(script="exec sleep 600"))
    with pytest.raises(GpunodeError, match="bin/login gave no answer"):
        ask(controller)


@pytest.mark.filterwarnings("ignore:SOCKS support")
def test_socks5_without_its_library_says_what_to_install(controller, monkeypatch):
    monkeypatch.setitem(sys.modules, "socks", None)
    monkeypatch.delitem(sys.modules, "urllib3.contrib.socks", raising=False)
    with pytest.raises(GpunodeError, match="pip install pysocks"):
        ask(controller, controller.config(cluster={"proxy-url": controller.proxy("socks5")}))


NO_PROXY = [
    ("https://localhost:6443", "", False),
    ("https://[::1]:6443", "", False),
    ("https://192.0.2.7:6443", "", True),
    ("https://192.0.2.7:6443", "*", False),
    ("https://192.0.2.7:6443", "a.test, 192.0.2.0/24", False),
    ("https://192.0.2.7:6443", "192.0.2.7:6443", False),
    ("https://192.0.2.7:6443", "192.0.2.7:443,192.0.2.70,.2.7,192.0.2.*,,", True),
    ("https://[2001:db8::7]:6443", "2001:db8::/32", False),
    ("https://[2001:db8::7]:6443", "2001:db8:0::7", False),
    ("https://[2001:db8::7]:6443", "[2001:db8::7]:6443", False),
    ("https://api.example.test", "Example.Test:443", False),
    ("https://api.example.test", "*.example.test", False),
    ("https://example.test", "example.test", False),
    ("https://example.test", ".example.test,*.example.test,ample.test,192.0.2.0/24", True),
    ("http://example.test", "", False),
]


@pytest.mark.parametrize(("server", "exceptions", "proxied"), NO_PROXY)
def test_no_proxy_follows_gos_rules(server, exceptions, proxied):
    variables = {"https_proxy": "127.0.0.1:3128", "ALL_PROXY": "127.0.0.1:1", "no_proxy": exceptions}
    with mock.patch.dict(os.environ, variables, clear=True):
        chosen = proxy.choose({}, urlsplit(server))
    assert (chosen and chosen.url) == ("http://127.0.0.1:3128" if proxied else None)


@pytest.mark.parametrize("given", ["http://me:12/secret@proxy.test", "http://me:secret#1@proxy.test"])
def test_a_proxys_password_is_not_taken_for_its_address(given):
    with (
        mock.patch.dict(os.environ, {"HTTPS_PROXY": given}, clear=True),
        pytest.raises(GpunodeError, match=r"HTTPS_PROXY is not .* percent-encode"),
    ):
        proxy.choose({}, urlsplit("https://example.test"))
