"""Keeps the byte code of what Ansible sends to a lab node.

Ansible's modules arrive as source, and so does the collection's code on a node that has no release of it.
The tests make thousands of such calls, and compiling would be most of their time on the node.
"""
# ruff: noqa: PTH105, PTH123  # Every Python on the node runs this first, and pathlib is slow to import.

import _imp
import builtins
import marshal
import os
import sys
import zipimport
from types import CodeType

# Off the node's disk, which tests compare. Without the folder nothing is kept.
_FOLDER = "/run/lab-bytecode"
_compile = builtins.compile
_compile_zipped = zipimport._compile_source  # type: ignore[attr-defined]


def _compile_sent(source: object, path: object, *arguments: object, **options: object) -> object:
    """The module node_call compiles texts, under their paths in the program."""
    if isinstance(source, str) and isinstance(path, str) and path.startswith(("gpunode/", "yaml/")):
        return _compile_once(path, source.encode())
    return _compile(source, path, *arguments, **options)  # type: ignore[call-overload]


def _compile_once(path: str, source: bytes) -> CodeType:
    kept = f"{_FOLDER}/{_imp.source_hash(0, source).hex()}.{sys.implementation.cache_tag}"
    try:
        with open(kept, "rb") as file:
            code: CodeType = marshal.loads(file.read())
    except OSError:
        code = _compile_zipped(path, source)
        _keep(code, kept)
    _imp._fix_co_filename(code, path)  # type: ignore[attr-defined]
    return code


def _keep(code: CodeType, path: str) -> None:
    try:
        with open(f"{path}.{os.getpid()}", "wb") as file:
            file.write(marshal.dumps(code))
        os.replace(file.name, path)
    except OSError:
        pass


zipimport._compile_source = _compile_once  # type: ignore[attr-defined]
builtins.compile = _compile_sent  # type: ignore[assignment]
