"""Throttling, expired lists and conflicts, from a script of answers."""

import json
import uuid
from types import SimpleNamespace

import pytest

from ansible_collections.gpunode.k8s.plugins.plugin_utils.kube import labelling
from ansible_collections.gpunode.k8s.plugins.plugin_utils.kube.client import api

COUNT = "nvidia.com/gpu.count"


class Script:
    def __init__(self):
        self.server, self.now = str(uuid.uuid4()), 0
        self.answers, self.requests, self.pauses = [], [], []
        self.cluster = api.Cluster(self, None)

    def send(self, method, target, body):
        self.requests.append((method, target, json.loads(body or "null")))
        return self.answers.pop(0)


def answer(status, body=None, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return SimpleNamespace(status=status, reason="", data=json.dumps(body or {}), headers=headers)


def node(version="1", **labels):
    return {"metadata": {"name": "a", "resourceVersion": version, "labels": labels}}


def page(name, token=""):
    return answer(200, {"metadata": {"continue": token}, "items": [{"metadata": {"name": name}}]})


@pytest.fixture
def script(monkeypatch):
    monkeypatch.setattr(api, "Transport", lambda script, *_: script)
    script = Script()
    monkeypatch.setattr(
        api, "time", SimpleNamespace(sleep=script.pauses.append, monotonic=lambda: script.now)
    )
    return script


def names(script):
    return [it["metadata"]["name"] for it in script.cluster.items(api.NODES)]


def test_a_throttled_page_is_asked_for_again_no_sooner_than_the_server_says(script):
    script.answers = [page("a", "next"), answer(429, Retry_After="7"), answer(429), page("b")]
    assert names(script) == ["a", "b"]
    assert [int(it) for it in script.pauses] == [7, 1]
    assert script.requests[1] == script.requests[2] == script.requests[3]


@pytest.mark.parametrize(("seconds", "requests"), [("25", 3), ("3600", 1)])
def test_throttling_is_waited_out_for_a_minute_at_most(script, seconds, requests):
    script.answers = [answer(429, Retry_After=seconds)] * 9
    with pytest.raises(api.UnavailableError, match="answered 429"):
        script.cluster.node("a")
    assert len(script.requests) == requests


def test_after_one_host_has_given_up_the_next_does_not_wait_for_a_while(script):
    script.answers = [answer(429, Retry_After="3600"), answer(429), answer(429), answer(200, node())]
    for cluster in (script.cluster, api.Cluster(script, None)):
        with pytest.raises(api.UnavailableError, match="answered 429"):
            cluster.node("a")
    assert script.pauses == []
    script.now += 61
    assert script.cluster.node("a").name == "a"


def test_only_the_first_page_is_small(script):
    script.answers = [page("a", "next"), page("b")]
    assert len(list(script.cluster.items(api.NODES, first_page=10))) == 2
    assert [target.partition("?")[2] for _, target, _ in script.requests] == [
        "limit=10",
        "limit=500&continue=next",
    ]


def test_a_disruption_budget_is_not_taken_for_throttling(script):
    script.answers = [answer(429, Retry_After="10")]
    with pytest.raises(api.UnavailableError):
        script.cluster.evict({"metadata": {"namespace": "ml", "name": "job", "uid": "1"}})
    assert script.pauses == []


def test_an_expired_list_goes_on_with_the_token_that_the_server_offers(script):
    expired = {"message": "Too old", "metadata": {"continue": "new"}}
    script.answers = [page("a", "old"), answer(410, expired), page("b")]
    assert names(script) == ["a", "b"]
    assert script.requests[-1][1].endswith("continue=new")


def test_an_expired_list_without_such_a_token_never_passes_for_the_whole(script):
    script.answers = [page("a", "old"), answer(410, {"message": "Too old", "metadata": {}})]
    with pytest.raises(api.UnavailableError, match="Too old"):
        names(script)


def label(script):
    wanted = labelling.LabelSpec({COUNT: "8"})
    return labelling.apply(script.cluster, api.Node.from_json(node()), wanted, 0, dry_run=False)


def test_a_conflict_is_planned_again_from_the_node_as_it_is_now(script):
    script.answers = [answer(409), answer(200, node("2", **{COUNT: "8"})), answer(200)]
    label(script)
    first, _, second = (body and body["metadata"] for _, _, body in script.requests)
    assert (first["resourceVersion"], first["labels"]) == ("1", {COUNT: "8"})
    assert (second["resourceVersion"], second.get("labels")) == ("2", None)


def test_endless_conflicts_end_in_an_error(script):
    script.answers = [answer(409), answer(200, node())] * 9
    with pytest.raises(api.ConflictError, match="answered 409"):
        label(script)
