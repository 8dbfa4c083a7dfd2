"""Deadlines, on a clock that moves only by sleeping."""

from types import SimpleNamespace

import pytest

from ansible_collections.gpunode.k8s.plugins.module_utils.base import waiting
from ansible_collections.gpunode.k8s.plugins.module_utils.base.waiting import Deadline


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    made = []
    monkeypatch.setattr(waiting, "time", SimpleNamespace(monotonic=lambda: sum(made), sleep=made.append))
    return made


@pytest.mark.parametrize(
    ("seconds", "true_at", "met", "slept"),
    [(0, 0, True, 0), (0, 1, False, 0), (3, 4, True, 4), (3, 5, False, 4)],
)
def test_a_condition_is_asked_at_once_and_after_every_pause(pauses, seconds, true_at, met, slept):
    assert Deadline(seconds).wait_until(lambda: sum(pauses) >= true_at, pause=2) is met
    assert sum(pauses) == slept


def test_the_last_attempt_begins_after_the_deadline_and_its_error_is_raised(pauses):
    def attempt():
        raise KeyError(sum(pauses))

    with pytest.raises(KeyError, match="4"):
        Deadline(3).retry(attempt, (KeyError,), pause=2)


def test_another_error_is_not_retried(pauses):
    with pytest.raises(ValueError, match="literal"):
        Deadline(3).retry(lambda: int("x"), (KeyError,))
    assert pauses == []


def test_shortening_never_extends():
    deadline = Deadline(10)
    deadline.shorten(3)
    deadline.shorten(7)
    assert deadline.remaining == 3
