"""The machine under test, and how the product's programs are started on it."""

from __future__ import annotations

import os
import platform
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

REPOSITORY = Path(__file__).resolve().parents[2]
_OWN_LIBRARIES = f".gpu-libs/{sys.version_info[0]}.{sys.version_info[1]}-{platform.machine()}"
IMPORT_PATHS = [REPOSITORY / name for name in (_OWN_LIBRARIES, "files/plugin", "collections", "tests")]
PYTHON = [sys.executable, "-B"]
# These lead to the driver, or to the simulator in its place.
_DRIVER_VARIABLES = ("LD_LIBRARY_PATH", "GPUSIM_STATE")
_KERNEL_FILES = (
    "devices",
    "driver/nvidia/version",
    "driver/nvidia/params",
    "driver/nvidia/gpus/*/information",
)


class UnfitError(Exception):
    """The checks cannot run on this machine."""


def do_without_ansible() -> None:
    """Have every machine be one without Ansible, so that the checks cannot come to need it unnoticed."""
    modules: dict[str, Any] = sys.modules
    modules["ansible"] = None


def environment() -> dict[str, str]:
    """For the product's programs, without any variable that would configure them."""
    kept = {name: os.environ[name] for name in ("PATH", *_DRIVER_VARIABLES) if name in os.environ}
    return {**kept, "PYTHONPATH": os.pathsep.join(map(str, python_paths())), "LC_ALL": "C.UTF-8"}


def python_paths() -> list[Path]:
    """This checkout, then whatever else this Python searches."""
    return list(
        dict.fromkeys(path.resolve() for path in (*IMPORT_PATHS, *map(Path, sys.path)) if path.is_dir())
    )


def needed_directories() -> list[Path]:
    """Those that the product's programs read from here, as they would from /opt and /usr on a node."""
    driver = [
        part for name in _DRIVER_VARIABLES for part in os.environ.get(name, "").split(os.pathsep) if part
    ]
    paths = [REPOSITORY, *python_paths(), *map(Path, (sys.prefix, sys.base_prefix, *driver))]
    found = {form for path in paths if path.is_dir() for form in (path.absolute(), path.resolve())}
    return sorted(path for path in found if found.isdisjoint(path.parents))


def run_python(*arguments: str) -> str:
    """Run Python over this checkout, and return its output."""
    done = subprocess.run(
        [*PYTHON, *arguments], env=environment(), capture_output=True, text=True, check=False
    )
    if done.returncode:
        raise RuntimeError(f"`python {' '.join(arguments)}` exited with {done.returncode}:\n{done.stderr}")
    return done.stdout


def describe(packages: Sequence[str]) -> dict[str, Any]:
    files = {}
    for path in (path for pattern in _KERNEL_FILES for path in sorted(Path("/proc").glob(pattern))):
        with suppress(OSError):
            files[str(path)] = path.read_text()
    return {
        "simulated": Path(os.environ.get("GPUSIM_STATE", "/var/lib/gpusim")).is_dir(),
        "kernel": platform.release(),
        "architecture": platform.machine(),
        "python": platform.python_version(),
        "root": os.geteuid() == 0,
        "libraries": {
            name: next((it.version for it in metadata.distributions(name=name)), None) for name in packages
        },
        "kernel_files": files,
    }
