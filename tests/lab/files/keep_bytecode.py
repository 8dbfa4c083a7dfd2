"""Keeps the byte code of what a lab node imports from zip files.

Ansible sends each module as a zip file of source, which Python compiles twice in every run. The tests make
thousands of runs, and that would be most of their time on the node.
"""
# ruff: noqa: PTH105, PTH123  # Every Python on the node runs this first, and pathlib is slow to import.

import _imp
import marshal
import os
import sys
import zipimport
from types import CodeType

# Off the node's disk, which tests compare. Without the folder nothing is kept.
_FOLDER = "/run/lab-bytecode"
_compile = zipimport._compile_source  # type: ignore[attr-defined]


def _compile_once(path: str, source: bytes) -> CodeType:
    kept = f"{_FOLDER}/{_imp.source_hash(0, source).hex()}.{sys.implementation.cache_tag}"
    try:
        with open(kept, "rb") as file:
            code: CodeType = marshal.loads(file.read())
    except OSError:
        code = _compile(path, source)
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
