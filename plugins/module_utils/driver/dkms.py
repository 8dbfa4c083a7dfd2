"""Building the kernel modules with DKMS, for real or as a trial."""

from __future__ import annotations

import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from ..base.errors import GpunodeError
from ..base.files import read_text
from ..base.process import last_lines, run
from ..packages.model import BUILD_TIMEOUT, PackageManager
from . import catalog
from .request import VERSION

TREE = Path("/var/lib/dkms")
SCRATCH = Path("/var/cache")  # Not /tmp, which may be small or noexec.
_TRIAL = "gpunode-trial-"
_ERROR = re.compile(r"(?i)\berror:|\*\*\*")


def try_build(manager: PackageManager, files: Sequence[Path], version: str, kernels: Sequence[str]) -> None:
    """Build from downloaded packages in a scratch tree. An upgrade would drop the old module first."""
    # One run at a time changes the driver, so these are the builds of runs that were killed.
    for abandoned in SCRATCH.glob(f"{_TRIAL}*"):
        shutil.rmtree(abandoned, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix=_TRIAL, dir=SCRATCH) as scratch:
        root, tree = Path(scratch, "root"), Path(scratch, "dkms")
        root.mkdir()
        tree.mkdir()
        for file in files:
            if "dkms" in file.name or catalog.follows_modules(file.name.partition("_")[0]):
                manager.unpack(file, root)
        sources = root / "usr/src"
        name = _name(sources, version)
        if name is None:
            # A killed run has unpacked it already.
            sources, name = Path("/usr/src"), _name(Path("/usr/src"), version)
        if name is None:
            raise GpunodeError(
                f"The packages hold no DKMS source of driver {version}. Set another {VERSION}."
            )
        places = ["--sourcetree", str(sources), "--dkmstree", str(tree)]
        for kernel in kernels:
            done = _dkms("build", f"{name}/{version}", "-k", kernel, *places)
            if done.returncode != 0:
                raise _failure(
                    version, kernel, compiler_errors(tree) or last_lines(done.stdout + done.stderr)
                )


def rebuild(version: str, kernel: str) -> None:
    # Named, because `dkms autoinstall` would also build every other module of the node.
    target = [f"{_name(Path('/usr/src'), version) or 'nvidia'}/{version}", "-k", kernel]
    for action in ("build", "install"):
        done = _dkms(action, "--force", *target)
        if done.returncode != 0:
            raise _failure(version, kernel, compiler_errors() or last_lines(done.stdout + done.stderr))


def compiler_errors(tree: Path = TREE, since: float = 0) -> str:
    """What the compiler said, if DKMS left a failed build behind."""
    logs = [log for log in tree.glob("nvidia*/*/build/make.log") if log.stat().st_mtime >= since]
    if not logs:
        return ""
    log = max(logs, key=lambda log: log.stat().st_mtime)
    return f"{log if tree == TREE else log.name} says:\n{excerpt(read_text(log) or '')}"


def excerpt(log: str) -> str:
    """From the first error on, without the commands and progress lines of a parallel, verbose make."""
    lines = [
        line for line in log.splitlines() if len(line) < 500 and not re.match(r"[# ] *[A-Z]+ +\[M\]", line)
    ]
    first = next((number for number, line in enumerate(lines) if _ERROR.search(line)), None)
    return "\n".join(lines[-10:] if first is None else lines[max(first - 2, 0) : first + 10])


def _dkms(*arguments: str) -> subprocess.CompletedProcess[str]:
    return run(["dkms", *arguments], check=False, timeout=BUILD_TIMEOUT, leaves_children=True)


def _name(sources: Path, version: str) -> str | None:
    return next(
        (
            path.parent.name.removesuffix(f"-{version}")
            for path in sources.glob(f"nvidia*-{version}/dkms.conf")
        ),
        None,
    )


def _failure(version: str, kernel: str, detail: str) -> GpunodeError:
    return GpunodeError(
        f"Driver {version} does not build for kernel {kernel}. Set {VERSION} to one that supports this "
        f"kernel, or mend what the build lacks.\n{detail}"
    )
