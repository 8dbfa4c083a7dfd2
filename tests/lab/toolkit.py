"""The NVIDIA Container Toolkit on a lab node."""

import base64

from .client import Node
from .layout import real_binary
from .shell import LabError
from .sim.packages.toolkit import BASE_PROGRAMS, HOOK

CONFIG = "/etc/nvidia-container-runtime/config.toml"


def install_real(node: Node) -> None:
    """Put the real programs over the installed stand-ins, until the next install or reset."""
    for name in (*BASE_PROGRAMS, HOOK):
        source = real_binary(name)
        if not source:
            raise LabError(f"Set GPUNODE_LAB_BINARIES to a folder that has {name}.")
        draft = f"/usr/bin/.{name}"
        node.run(
            f"base64 -d > {draft} && chmod 755 {draft} && mv {draft} /usr/bin/{name}",
            stdin=base64.b64encode(source.read_bytes()).decode(),
        )
