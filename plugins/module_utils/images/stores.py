"""Where a node keeps its images."""

from __future__ import annotations

from pathlib import Path

from ..base.errors import GpunodeError
from ..runtime.discovery import SOCKETS, Runtime, installed_runtime
from ..runtime.distributions.detection import detect
from . import folders
from .containerd import Containerd
from .crio import Crio
from .store import Store


def find(choice: str) -> Store:
    runtime = _runtime(choice)
    if runtime.distribution and runtime.data_dir:
        folder = folders.Folder(Path(runtime.data_dir, folders.BELOW_DATA_DIR[runtime.distribution]))
        if not runtime.running:
            return folders.Dormant(folder, runtime.distribution)
        return folders.Running(folder, Containerd(runtime))
    return Crio(runtime) if runtime.name == "crio" else Containerd(runtime)


def _runtime(choice: str) -> Runtime:
    stack = detect(choice)
    if stack.doubt:
        raise GpunodeError(stack.doubt)
    # A machine image may get its kubelet later.
    alone = [] if stack.kubelet else list(filter(None, map(installed_runtime, SOCKETS)))
    runtime = stack.runtime or (alone[0] if len(alone) == 1 else None)
    if runtime is None or runtime.name not in SOCKETS:
        raise GpunodeError(
            "Images go into containerd or CRI-O, and it is not clear that this node uses one. Install it, or "
            "name it in gpunode_runtime."
        )
    return runtime
