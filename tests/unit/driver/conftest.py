import itertools
from contextlib import contextmanager

import pytest
from unit.driver.fake_node import FakeNode
from unit.driver.fake_system import OLD


@pytest.fixture
def new_node(tmp_path):
    """A context manager for a node with the driver of a version, or with none."""
    numbers = itertools.count()

    @contextmanager
    def new_node(version=None):
        with pytest.MonkeyPatch.context() as monkeypatch:
            node = FakeNode(tmp_path / str(next(numbers)), monkeypatch)
            if version:
                node.ensure(version=version)
            yield node

    return new_node


@pytest.fixture
def bare(new_node):
    with new_node() as node:
        yield node


@pytest.fixture
def running(new_node):
    with new_node(OLD) as node:
        yield node
