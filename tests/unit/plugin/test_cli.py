"""The command line as a whole."""

import subprocess
import sys

from gpunode import __version__


def test_the_version_is_shown_without_loading_grpc():
    command = [sys.executable, "-X", "importtime", "-m", "gpunode", "--version"]

    done = subprocess.run(command, capture_output=True, text=True, check=True)

    assert done.stdout == f"gpunode {__version__}\n"
    assert "gpunode.cli" in done.stderr
    assert "grpc" not in done.stderr


def test_a_deferred_library_still_works_for_whoever_needs_it():
    program = """
from gpunode.daemon.footprint import lean_imports
import sys
with lean_imports():
    import asyncio, grpc
print("ssl" in sys.modules, asyncio.run(asyncio.sleep(0, "slept")), grpc.aio.Channel.__name__)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)

    assert done.stdout == "False slept Channel\n"
