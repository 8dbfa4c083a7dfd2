"""A pytest plugin that runs the node code's unit tests under Python 3.9, though they are written for 3.11.

But for tomllib, only the tests' own modules get the stand-ins below, and never the code under test.
"""

import __future__

import dataclasses
import importlib
import os
import re
import sys
from importlib.machinery import FileFinder, SourceFileLoader
from pathlib import Path
from unittest import mock

import tomli

_TESTS = str(Path(__file__).parents[1])
_LAB_AND_TOOLS = {"bench", "faults", "lab", "manual", "sim"}
_NEEDS_3_11 = re.compile(
    r"^from (ansible\b|lab\.(plays|bundles|flavours|sim\.packages)"
    r"|\S*plugins\.(plugin_utils|action|modules))",
    re.MULTILINE,
)
_STARTS_A_STAND_IN = "test_the_binarys_complaint_names_the_real_file"  # That of CRI-O, which needs 3.11.
_real_dataclass = dataclasses.dataclass


class _LazyAnnotations(SourceFileLoader):
    def get_code(self, name):
        return compile(self.get_source(name), self.path, "exec", __future__.annotations.compiler_flag)


def _lab_finder(folder):
    if not Path(folder).is_relative_to(Path(_TESTS, "lab")):
        raise ImportError
    return FileFinder(folder, (_LazyAnnotations, [".py"]))


def _dataclass(*, kw_only=False, **options):
    def decorate(cls):
        # Without kw_only, a field with no default cannot follow one that has a default.
        for name in cls.__annotations__ if kw_only else ():
            setattr(cls, name, getattr(cls, name, None))
        return _real_dataclass(cls, **options)

    return decorate


def _zip(*iterables, strict=False):
    if strict:
        iterables = [list(it) for it in iterables]
        if len({len(it) for it in iterables}) > 1:
            raise ValueError("zip() arguments differ in length")
    return zip(*iterables)  # noqa: B905


def pytest_ignore_collect(collection_path):
    if collection_path.name.startswith("test_"):
        return (
            "ansible" in collection_path.name or bool(_NEEDS_3_11.search(collection_path.read_text())) or None
        )
    return collection_path.name in _LAB_AND_TOOLS or None


def pytest_collection_modifyitems(items):
    items[:] = [
        item for item in items if "ad_hoc" not in item.fixturenames and item.name != _STARTS_A_STAND_IN
    ]


def pytest_collection_finish():
    for module in list(sys.modules.values()):
        if (getattr(module, "__file__", None) or "").startswith(_TESTS) and module.__name__ != __name__:
            module.zip = _zip


# subprocess forks under 3.9, and the fake kubelet's gRPC would start its threads again in each child.
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
sys.path_hooks.insert(0, _lab_finder)
# Some fixtures use the controller's planners. test_versions.py imports all node code with no such help.
sys.modules["tomllib"] = tomli
with mock.patch("dataclasses.dataclass", _dataclass):
    importlib.import_module("lab.sim.profile")
