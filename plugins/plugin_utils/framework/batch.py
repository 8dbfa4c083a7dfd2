"""Runs several dry runs for one node so that their calls travel together.

A call costs far more than most of what it does there. So each job runs until it needs the node, and then all
the waiting calls go in one request. A job is a thread only so that it can wait: one runs at a time, and
always in the same order.
"""

from __future__ import annotations

import contextvars
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Callable

from ...module_utils.base.errors import GpunodeError
from ...module_utils.messages.dispatch import Answer, Call
from .node import Channel


@dataclass
class _Job:
    turn: threading.Semaphore = field(default_factory=lambda: threading.Semaphore(0))
    call: Call | None = None
    secret: bool = False
    answer: Answer = field(default_factory=Answer)
    awaited: _Job | None = None
    done: bool = False
    crash: BaseException | None = None

    @property
    def can_run(self) -> bool:
        return not (self.done or self.call) and (self.awaited is None or self.awaited.done)


class Batch:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._jobs: dict[str, _Job] = {}
        self._current = _Job()
        self._paused = threading.Semaphore(0)

    def run(self, jobs: Mapping[str, Callable[[], None]]) -> None:
        for name, work in jobs.items():
            job = self._jobs[name] = _Job()
            # Ansible keeps the current task in a context variable.
            context = contextvars.copy_context()
            threading.Thread(target=context.run, args=(self._work, job, work), daemon=True).start()
        while not all(job.done for job in self._jobs.values()):
            if ready := next((job for job in self._jobs.values() if job.can_run), None):
                self._resume(ready)
            else:
                self._send([job for job in self._jobs.values() if job.call])

    def call(self, call: Call, secret: bool) -> Answer:
        """From a job: wait for the node's answer."""
        job = self._current
        job.call, job.secret = call, secret
        self._pause(job)
        return job.answer

    def wait_for(self, name: str) -> None:
        """From a job: wait until an earlier one has ended, if there is one of that name."""
        job = self._current
        job.awaited = self._jobs.get(name)
        self._pause(job)

    def _work(self, job: _Job, work: Callable[[], None]) -> None:
        job.turn.acquire()
        try:
            work()
        except BaseException as error:
            job.crash = error
        job.done = True
        self._paused.release()

    def _pause(self, job: _Job) -> None:
        self._paused.release()
        job.turn.acquire()

    def _resume(self, job: _Job) -> None:
        self._current = job
        job.turn.release()
        self._paused.acquire()
        if job.crash:
            raise job.crash

    def _send(self, jobs: list[_Job]) -> None:
        if not jobs:
            raise RuntimeError("The dry runs wait for each other.")
        calls = [job.call for job in jobs if job.call]
        try:
            answers = self._channel.exchange(calls, secret=any(job.secret for job in jobs))
        except GpunodeError as error:
            answers = [Answer(error=error)] * len(jobs)
        for job, answer in zip(jobs, answers):
            job.call, job.answer = None, answer
