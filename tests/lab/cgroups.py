"""The lab's cgroups. A group is a list of folders, one in each hierarchy."""

import errno
import os
from contextlib import suppress
from pathlib import Path

from . import pids
from .shell import LabError, read_text
from .wait import wait_until

ROOT = Path("/sys/fs/cgroup")
NAME = "gpunode-lab"
_KUBELET_NEEDS = {"cpu", "cpuset", "memory", "pids"}


def unified(root: Path = ROOT) -> bool:
    """Whether the host has cgroup v2 alone."""
    return (root / "cgroup.controllers").exists()


def plan(membership: str, root: Path = ROOT) -> list[Path]:
    """Where the lab's group goes, given the caller's /proc/self/cgroup."""
    group = []
    for line in membership.splitlines():
        _, controllers, path = line.split(":", 2)
        if unified(root):
            if not controllers:
                group.append(_delegating(root / path.lstrip("/"), root) / NAME)
        elif (hierarchy := root / (controllers.removeprefix("name=") or "unified")).is_dir():
            group.append(hierarchy / path.lstrip("/") / NAME)
        elif controllers:
            raise LabError(f"The {controllers} cgroup hierarchy is not at {hierarchy}. Mount it there.")
    return group


def _delegating(own: Path, root: Path) -> Path:
    """A v2 cgroup with processes cannot pass controllers down, so take the nearest one that does."""
    for folder in (own, *own.parents):
        if set((read_text(folder / "cgroup.subtree_control") or "").split()) >= _KUBELET_NEEDS:
            return folder
    wanted = " ".join(f"+{name}" for name in sorted(_KUBELET_NEEDS))
    raise LabError(
        "No cgroup above this process passes down the controllers that a kubelet needs. "
        f"Run: echo '{wanted}' > {root}/cgroup.subtree_control"
    )


def child(group: list[Path], name: str) -> list[Path]:
    return [folder / name for folder in group]


def create(group: list[Path]) -> None:
    for folder in group:
        folder.mkdir(exist_ok=True)
        if not unified() and (folder / "cpuset.cpus").exists():
            for name in ("cpuset.cpus", "cpuset.mems"):
                (folder / name).write_text((folder.parent / name).read_text())


def delegate(group: list[Path]) -> None:
    """Pass every controller down to the group's children. Under v1 they have them already."""
    if unified():
        for folder in group:
            names = (folder / "cgroup.controllers").read_text().split()
            (folder / "cgroup.subtree_control").write_text(" ".join(f"+{name}" for name in names))


def deny_host_devices(group: list[Path]) -> None:
    """Under v1, close the host's disks, and its kernel log for writing."""
    for folder in group:
        if (folder / "devices.deny").exists():
            for rule in ("b *:* rw", "c 1:11 w"):
                (folder / "devices.deny").write_text(rule)


def inside(group: list[Path], argv: list[str]) -> list[str]:
    """A command that joins the group and then becomes `argv`."""
    script = 'while [ "$1" != -- ]; do echo $$ > "$1/cgroup.procs"; shift; done; shift; exec "$@"'
    return ["sh", "-ec", script, "sh", *map(str, group), "--", *argv]


def processes(group: list[Path]) -> list[pids.Process]:
    """What runs in a group and below it, while groups come and go."""
    members: set[int] = set()
    for top in group:
        # Under v1, the one hierarchy in which both systemd and the kubelet place their processes.
        if (top / "pids.max").exists():
            for folder, _, _ in os.walk(top):
                with suppress(OSError):
                    members |= _members(Path(folder))
    return [process for process in map(pids.find, sorted(members)) if process]


def destroy(group: list[Path]) -> None:
    """End what still runs in a group of the lab's, and remove it with all groups below it."""
    for folder in group:
        if NAME not in folder.parts:
            raise LabError(f"The cgroup {folder} was left alone: it is not the lab's.")
    wait_until(f"the cgroup {group[0]} to empty", lambda: all([_sweep(folder) for folder in group]))  # noqa: C419


def _sweep(folder: Path) -> bool:
    """One pass over a tree, which may be shrinking meanwhile. True once it is gone."""
    try:
        if (folder / "freezer.state").exists():
            (folder / "freezer.state").write_text("THAWED")
        found = [pids.find(pid) for pid in _members(folder)]
        members = _members(folder)
        for process in found:
            if process and process.pid in members:
                process.kill()
        for below in [path for path in folder.iterdir() if path.is_dir()]:
            _sweep(below)
        folder.rmdir()
    except OSError as error:
        if error.errno not in (errno.EBUSY, errno.ENOENT, errno.ENODEV):
            raise
    return not folder.exists()


def _members(folder: Path) -> set[int]:
    return {int(pid) for pid in (folder / "cgroup.procs").read_text().split()}
