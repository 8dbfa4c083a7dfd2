"""The command line."""

from __future__ import annotations

import argparse
import importlib
import logging
import sys
from collections.abc import Sequence

from . import __version__
from .module_utils.base.errors import GpunodeError

_COMMANDS = {
    "serve": "run the kubelet's device plugin",
    "nri": "run the NRI plugin, which gives pods the CDI devices that they name",
    "status": "show each GPU, its health and the pods that hold it",
    "doctor": "follow the node's chain from the PCI bus to the kubelet, and name what is broken",
    "config": "check a config file against this node",
    "quarantine": "keep new pods off a GPU",
    "release": "return a quarantined or faulted GPU to service",
    "forget": "stop expecting a GPU that is missing",
    "labels": "give the node's GPU labels",
    "toolkit": "harden the container toolkit of a migrated node",
    "cdi": "manage the CDI specs",
    "boot": "have a device plugin ready before the kubelet starts",
    "mig": "restore the stored MIG layout",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit code."""
    words = sys.argv[1:] if argv is None else list(argv)
    arguments = _parser(words[0] if words else None).parse_args(words)
    logging.basicConfig(level=logging.INFO, format="%(levelname)s %(message)s")
    try:
        arguments.run(arguments)
    except (GpunodeError, OSError) as error:
        print(f"gpunode: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _parser(chosen: str | None) -> argparse.ArgumentParser:
    """Only the chosen command is imported, which keeps the plugin small and the others quick."""
    parser = argparse.ArgumentParser(
        prog="gpunode", description="Offer a node's NVIDIA GPUs to Kubernetes.", allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=f"gpunode {__version__}")
    commands = parser.add_subparsers(title="commands", dest="command", required=True)
    for name, summary in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if name == chosen:
            module = importlib.import_module(f".commands.{name}", __package__)
            module.add_flags(command)
            command.set_defaults(run=module.run)
    return parser
