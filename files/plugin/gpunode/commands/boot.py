"""`gpunode boot wait` and `gpunode boot serve`, which units run before the kubelet starts."""

from __future__ import annotations

import argparse
import os
from pathlib import Path

from ..boot.handover import stop_once_pods_are_admitted
from ..boot.wait import prepare
from ..daemon import notify
from ..kubelet.sockets import listens
from ..module_utils.base.components import BOOT_PLUGIN_UNIT
from ..module_utils.base.paths import KUBELET_SOCKET
from ..module_utils.plugin_config.load import load, value
from ..module_utils.plugin_config.options import add_flag
from . import serve


def add_flags(parser: argparse.ArgumentParser) -> None:
    commands = parser.add_subparsers(title="commands", dest="boot_command", required=True)
    waiting = commands.add_parser(
        "wait",
        help="wait until the device plugin is ready for the kubelet, or has failed",
        allow_abbrev=False,
    )
    waiting.add_argument(
        "--kubelet-root", type=Path, default=KUBELET_SOCKET.parents[1], help="the kubelet's --root-dir"
    )
    for flag in ("--state-dir", "--kubelet-socket"):
        add_flag(waiting, flag)
    serve.add_flags(
        commands.add_parser("serve", help="serve until the DaemonSet's pod can take over", allow_abbrev=False)
    )


def run(arguments: argparse.Namespace) -> None:
    socket = value(arguments, os.environ, "--kubelet-socket") or KUBELET_SOCKET
    if arguments.boot_command == "wait":
        state_dir = value(arguments, os.environ, "--state-dir")
        in_pod = Path("/etc/systemd/system", BOOT_PLUGIN_UNIT).exists()
        try:
            prepare(state_dir, socket, arguments.kubelet_root, BOOT_PLUGIN_UNIT if in_pod else None)
        finally:
            notify.notify_ready()
    elif listens(socket):
        print("The kubelet is already running, so the GPUs are left to the plugin's pod.")
        notify.notify_ready()
    else:
        stop_once_pods_are_admitted(load(arguments, os.environ).pod_resources_socket)
        serve.run(arguments)
