"""`gpunode serve`."""

from __future__ import annotations

import argparse
import os

from ..daemon.footprint import lean_imports, pause_collector
from ..module_utils.plugin_config import options
from ..module_utils.plugin_config.load import load


def add_flags(parser: argparse.ArgumentParser) -> None:
    options.add_flags(parser, "plugin")


def run(arguments: argparse.Namespace) -> None:
    pause_collector()  # Until the first look at the GPUs.
    with lean_imports():
        from ..deviceplugin.serve import serve
    serve(lambda: load(arguments, os.environ))
