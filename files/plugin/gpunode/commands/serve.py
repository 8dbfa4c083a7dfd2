"""`gpunode serve`."""

from __future__ import annotations

import argparse
import os

from ..core.config import options
from ..core.config.load import load
from ..footprint import lean_imports, pause_collector


def add_flags(parser: argparse.ArgumentParser) -> None:
    options.add_flags(parser, "plugin")


def run(arguments: argparse.Namespace) -> None:
    pause_collector()  # Until the first look at the GPUs.
    with lean_imports():
        from ..serve import serve
    serve(lambda: load(arguments, os.environ))
