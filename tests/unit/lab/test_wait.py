from types import SimpleNamespace

import pytest

from lab import workloads
from lab.wait import wait_until


def test_the_first_true_answer_is_returned():
    answers = iter([None, [], "ready"])
    assert wait_until("an answer", lambda: next(answers)) == "ready"


def test_giving_up_names_the_wait_and_the_last_answer():
    with pytest.raises(TimeoutError, match=r"waiting for a pod\. Last answer: \[\]"):
        wait_until("a pod", list, timeout=0)


def test_giving_up_on_a_node_says_what_it_advertised(monkeypatch):
    monkeypatch.setattr(workloads, "_ADVERTISED_SECONDS", 0)
    monkeypatch.setattr(workloads, "advertised", lambda *_: (8, 7))
    with pytest.raises(TimeoutError, match=r"allocatable 0\..* It advertised capacity 8 and allocatable 7\."):
        workloads.wait_advertised(None, SimpleNamespace(name="hgx"), 8, 0)
