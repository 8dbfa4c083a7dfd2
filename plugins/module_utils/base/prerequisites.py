"""What earlier roles put on a node, and the error for when it is not there yet."""

from __future__ import annotations

import importlib
import sys
from typing import Any

from . import paths
from .errors import GpunodeError


class MissingPrerequisiteError(GpunodeError):
    """The driver or a library is not usable. In check mode, an earlier task may be about to mend that."""


def import_library(name: str, *, package: str) -> Any:
    """Import the copy of a library that the node_tools role unpacked, else the interpreter's own."""
    if name in sys.modules:
        return sys.modules[name]
    search_path, no_bytecode = sys.path, sys.dont_write_bytecode
    # No bytecode, because a module in check mode must leave the node as it is.
    sys.path, sys.dont_write_bytecode = [str(paths.PROGRAM_LIBRARIES), *search_path], True
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise MissingPrerequisiteError(
            f"The Python library {name} is neither in {paths.PROGRAM_LIBRARIES} nor installed for "
            f"{sys.executable} ({error}). Apply the role gpunode.k8s.node_tools, or install {package}."
        ) from error
    finally:
        sys.path, sys.dont_write_bytecode = search_path, no_bytecode
