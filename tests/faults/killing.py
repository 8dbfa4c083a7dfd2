"""Following a run of site.yml task by task, and killing it on both machines."""

import os
import re
import selectors
import signal
import time
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from lab import pids
from lab.plays import Player

from .site import Site
from .tripwire import Tripwire

_LONGEST_RUN = 1200


@dataclass
class Task:
    name: str
    paths: list[str] = field(default_factory=list)  # What it has made on the node so far, in order.
    changed: bool = False


class Run:
    def __init__(self, site: Site) -> None:
        self._site = site
        self.output = ""

    def follow(self) -> Generator[Task, None, None]:
        """The current task, whenever it makes a file or reports a change. Raises if the play fails."""
        site = self._site
        # Where skipped tasks are hidden, a task's name is printed only with its result.
        env = {"ANSIBLE_DISPLAY_SKIPPED_HOSTS": "true", "PYTHONUNBUFFERED": "1"}
        with (
            closing(Tripwire(site.node)) as tripwire,
            Player(site.lab).start("site.yml", site.node.name, site.variables, **env) as self._play,
            selectors.DefaultSelector() as selector,
            _urgent(),
        ):
            assert self._play.stdout
            selector.register(tripwire, selectors.EVENT_READ)
            selector.register(self._play.stdout, selectors.EVENT_READ)
            os.set_blocking(self._play.stdout.fileno(), False)
            try:
                yield from self._events(tripwire, selector, self._play.stdout.fileno())
            except BaseException:
                if self._play.poll() is None:
                    self.kill()
                raise
        if self._play.returncode != 0:
            raise AssertionError(f"site.yml exited with {self._play.returncode}:\n{self.output}")

    def _events(self, tripwire: Tripwire, selector: selectors.BaseSelector, output: int) -> Iterator[Task]:
        task, done, deadline = Task(""), 0, time.monotonic() + _LONGEST_RUN
        while selector.select(deadline - time.monotonic()):
            for path in tripwire.read():
                if path not in task.paths:
                    task.paths.append(path)
                    yield task
            with suppress(BlockingIOError):
                if not (data := os.read(output, 1 << 16)):
                    return
                self.output += data.decode(errors="replace")
            *lines, _ = self.output.split("\n")
            for line in lines[done:]:
                if named := re.match(r"TASK \[(.*)\]", line):
                    task = Task(named[1].removeprefix("gpunode.k8s.").replace(" : ", ": "))
                elif line.startswith("changed: "):
                    task.changed = True
                    yield task
            done = len(lines)
        raise AssertionError(f"site.yml hangs:\n{self.output}")

    def kill(self) -> list[str]:
        """Returns the names of the processes that the play had on the node."""
        on_node = _freeze(self._logged_in)
        on_controller = _freeze(lambda: _family(self._play.pid))
        names = [name for name in map(_name, on_node) if name]
        for process in (*on_controller, *on_node):
            process.kill()
        return names

    def _logged_in(self) -> list[pids.Process]:
        found = self._site.node.processes("system.slice/ssh.service")
        return [process for process in found if not _name(process).startswith("sshd")]


@contextmanager
def _urgent() -> Iterator[None]:
    """On a busy machine, the module would be far ahead by the time that this thread is given a core."""
    before = os.getpriority(os.PRIO_PROCESS, 0)
    with suppress(PermissionError):
        os.setpriority(os.PRIO_PROCESS, 0, -15)
    try:
        yield
    finally:
        os.setpriority(os.PRIO_PROCESS, 0, before)


def _freeze(find: Callable[[], list[pids.Process]]) -> list[pids.Process]:
    """Stop processes until no new one turns up, so that none sees another die and tidies up."""
    frozen: list[pids.Process] = []
    while new := [process for process in find() if process not in frozen]:
        for process in new:
            process.kill(signal.SIGSTOP)
        frozen += new
    return frozen


def _family(pid: int) -> list[pids.Process]:
    """A process and all below it. Ansible's workers leave its process group."""
    children: defaultdict[int, list[int]] = defaultdict(list)
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            children[int(stat.read_bytes().rpartition(b")")[2].split()[1])].append(int(stat.parent.name))
    family = [pid]
    for member in family:
        family += children[member]
    return [process for process in map(pids.find, family) if process]


def _name(process: pids.Process) -> str:
    try:
        return Path(f"/proc/{process.pid}/comm").read_text().strip()
    except OSError:
        return ""
