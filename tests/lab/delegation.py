"""Under cgroup v2 the tree is systemd's, and it passes down only the controllers that its units ask for.

So the lab asks it for a subtree, which a transient service holds for as long as the lab is up.
"""

from pathlib import Path

from . import cgroups
from .shell import run

_UNIT = f"{cgroups.NAME}.service"


def _needed() -> bool:
    return cgroups.unified() and Path("/run/systemd/system").is_dir()


def claim() -> list[Path]:
    """Where the lab's group goes."""
    if not _needed():
        return cgroups.plan(Path("/proc/self/cgroup").read_text())
    settings = ["--property=Delegate=yes", "--property=TasksMax=infinity", "--property=OOMPolicy=continue"]
    run(
        ["systemd-run", f"--unit={_UNIT}", "--collect", "--service-type=exec", *settings, "sleep", "infinity"]
    )
    subtree = cgroups.ROOT / _property("ControlGroup").lstrip("/")
    # A cgroup that holds a process cannot pass controllers down.
    (subtree / "holder").mkdir()
    (subtree / "holder/cgroup.procs").write_text(_property("MainPID"))
    cgroups.delegate([subtree])
    return [subtree / cgroups.NAME]


def release() -> None:
    if _needed() and _property("LoadState") == "loaded":
        run(["systemctl", "stop", _UNIT])


def _property(name: str) -> str:
    return run(["systemctl", "show", "--value", f"--property={name}", _UNIT]).stdout.strip()
