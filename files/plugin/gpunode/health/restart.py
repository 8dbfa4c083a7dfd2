"""Tells whether only a new process can start NVML, since a process keeps the library that it loaded."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from ..module_utils.base.errors import GpunodeError
from ..module_utils.gpu.nvml import library

_NAME = "libnvidia-ml.so.1"
_TRIAL = """
import importlib, pathlib, sys
package, search_path, *roots = sys.argv[1:]
sys.path[:] = search_path.split(":")
importlib.import_module(package).start([pathlib.Path(root) for root in roots]).nvmlShutdown()
"""


def library_is_stale() -> bool:
    """False in a process that has just started, which rules out a loop of restarts."""
    if mapped := library.mapped_files():
        loaded, link = mapped[0], mapped[0].with_name(_NAME)
        return not loaded.exists() or (link.exists() and not link.samefile(loaded))
    # None is loaded. The loader never looks again in a folder that was missing the first time.
    folders = filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":"))
    return any(os.access(Path(folder, _NAME), os.R_OK) for folder in folders)


def new_process_would_start(roots: Sequence[Path]) -> bool:
    from ..module_utils.base import process  # Most plugins never need subprocess.

    command = [sys.executable, "-B", "-c", _TRIAL, library.__name__, ":".join(sys.path), *map(str, roots)]
    try:
        return process.run(command, check=False).returncode == 0
    except GpunodeError:
        return False
