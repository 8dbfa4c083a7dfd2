"""The task's host in its cluster's fleet."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from ....module_utils.kubelet.plugin_pod import KEY_LABEL
from ...framework import run_memory
from ...framework.task import Task
from .. import host
from .fleet import PAUSED, Fleet
from .objects import DEPLOY_LABEL

END_SECONDS = 120


class Member:
    def __init__(self, task: Task) -> None:
        cluster, node = host.locate(task)
        self.fleet, self.name = Fleet(cluster, task.check_mode), node.name
        self.label = node.labels.get(KEY_LABEL)
        self.deployed = node.labels.get(DEPLOY_LABEL, "").lower() != "false"

    @property
    def key(self) -> str | None:
        return self.label and self.label.removeprefix(PAUSED)

    def relabel(self, label: str | None) -> None:
        self.fleet.label(self.name, self.label, label)
        self.label = label

    def withdraw(self, label: str | None = None) -> None:
        """Returns once the node has no pod of ours."""
        self.relabel(label)
        self.fleet.await_no_pod(self.name, END_SECONDS)

    def pause(self) -> None:
        self.withdraw(self.key and PAUSED + self.key)

    @contextmanager
    def turn(self) -> Iterator[None]:
        """The hosts of a run change a cluster's objects one at a time."""
        with run_memory.entry("daemon sets", self.fleet.cluster.server):
            yield
