"""Finds the running containers that a restart of CRI-O would end."""

from __future__ import annotations

import json
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ...base.errors import GpunodeError
from ...base.files import read_text
from ...base.names import some
from ...base.process import run
from ...host.processes import PROC
from ..live import Live

_MONITORS = ("conmon", "crio-conmon", "containerd-shim")
_NOTE = "io.kubernetes.cri-o."


def _monitors(cgroup: str, proc: Path) -> set[str]:
    found = set()
    for directory in proc.glob("[0-9]*"):
        argv = (read_text(directory / "cmdline") or "").split("\0")
        # A monitor of an exec, as probes make them, holds no container.
        if not Path(argv[0]).name.startswith(_MONITORS) or {"-e", "--exec"} & set(argv):
            continue
        groups = dict(line.split(":", 2)[1:] for line in (read_text(directory / "cgroup") or "").splitlines())
        if any(f"{groups.get(tree)}/".startswith(f"{cgroup}/") for tree in ("", "name=systemd")):
            found.add(directory.name)
    return found


def monitors_in(cgroup: str, proc: Path = PROC) -> int:
    """How many container monitors systemd would kill with the unit.

    The systemd cgroup manager moves them out. The cgroupfs manager does not.
    """
    found = _monitors(cgroup, proc)
    if found:
        # Each starts there, so one look may catch it on its way.
        time.sleep(1)
        found &= _monitors(cgroup, proc)
    return len(found)


@dataclass(frozen=True)
class CrioContainer:
    id: str
    pod: str
    handler: str
    """Empty for the default one."""


def running(run_root: str, proc: Path = PROC) -> Iterator[CrioContainer]:
    notes = {}
    for bundle in Path(run_root).glob("*-containers/*/userdata") if run_root else ():
        # It may be on its way in or out, or be podman's.
        with suppress(ValueError, KeyError):
            notes[bundle] = json.loads(read_text(bundle / "config.json") or "")["annotations"]
    sandboxes = {bundle.parent.name: each for bundle, each in notes.items()}
    for bundle, each in notes.items():
        sandbox = sandboxes.get(each.get(f"{_NOTE}SandboxID"))
        pid = (read_text(bundle / "pidfile") or "").strip()
        if sandbox and pid and (proc / pid).exists():
            pod = f"{sandbox.get('io.kubernetes.pod.namespace')}/{sandbox.get('io.kubernetes.pod.name')}"
            yield CrioContainer(bundle.parent.name, pod, sandbox.get(f"{_NOTE}RuntimeHandler", ""))


def _is_lost(container: CrioContainer, now: Live, then: Live, default_root: str) -> bool:
    old = now.handlers.get(container.handler or now.default_runtime)
    new = then.handlers.get(container.handler or then.default_runtime)
    if new is None:
        return True
    program = new["runtime_path"]
    # Without a path there is nothing to ask. In a dry run the toolkit may be yet to come.
    if new == old or not (program and Path(program).exists()):
        return False
    root = new["runtime_root"] or default_root
    return run([program, f"--root={root}", "state", container.id], check=False).returncode != 0


def check_handlers(run_root: str, now: Live, then: Live, default_root: str, proc: Path = PROC) -> None:
    """At start CRI-O deletes each container that its handler, as it then is, does not know."""
    lost = {each for each in running(run_root, proc) if _is_lost(each, now, then, default_root)}
    if lost := lost and lost & set(running(run_root, proc)):
        handlers = sorted({each.handler or f"{now.default_runtime} (the default)" for each in lost})
        pods = sorted({each.pod for each in lost})
        raise GpunodeError(
            f"The new config removes or replaces the handler {' and '.join(handlers)}, so a restart of CRI-O "
            f"would end the running pods {some(pods)}. Nothing was changed. "
            "Drain the node or delete those pods, and run again."
        )
