"""Stops a container whose stored grant would now give it another card.

The kubelet replays an answer of Allocate for as long as the pod lives, also after a reboot. UUIDs stay right.
Device nodes do not, nor the indices that an earlier release or NVIDIA's plugin gave to the toolkit.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from google.protobuf.message import DecodeError

from ..agent.state import NodeState
from ..module_utils.base.errors import GpunodeError
from ..module_utils.cdi.device_nodes import gives_a_gpu, nodes_of
from ..module_utils.gpu.inventory import Device
from ..module_utils.kubelet.allocations import CHECKPOINT, stored_answer
from ..module_utils.plugin_config.model import Config
from ..module_utils.sharing.offers import Offer
from . import deviceplugin_pb2 as api
from .allocation import MOUNT_DIRECTORY


def needs_check(config: Config) -> bool:
    """Other configs are spared it, because a container then cannot start while the plugin is away."""
    return config.uses_toolkit and (config.pass_device_specs or config.id_strategy == "index")


def check(resource: str, known: Mapping[str, Offer], ids: Sequence[str], state: NodeState) -> None:
    """Raises GpunodeError if the stored answer for these devices names other hardware now."""
    stored = stored_answer(state.config.socket_directory / CHECKPOINT, resource, ids)
    if not (stored and state.inventory and all(id in known for id in ids)):
        return
    try:
        answer = api.ContainerAllocateResponse.FromString(stored)
    except DecodeError:
        return
    if name := _foreign_name(answer, [known[id].device for id in ids], state.inventory.renumbered):
        raise GpunodeError(
            f"The pod was given {', '.join(ids)} as {name}, which no longer stands for that GPU. "
            "Delete the pod, and create it again."
        )


def _foreign_name(
    answer: api.ContainerAllocateResponse, devices: Sequence[Device], renumbered: frozenset[str]
) -> str | None:
    names = answer.envs.get("NVIDIA_VISIBLE_DEVICES", "").split(",")
    names += [mount.container_path.removeprefix(f"{MOUNT_DIRECTORY}/") for mount in answer.mounts]
    given = [f"index {name}" for name in names if re.fullmatch(r"[0-9]+(:[0-9]+)?", name)]
    given += [spec.container_path for spec in answer.devices if gives_a_gpu(spec.container_path)]
    # The toolkit looks an index up in NVML.
    own = {f"index {device.index}" for device in devices if device.gpu.uuid not in renumbered}
    if answer.devices:
        own.update(node for device in devices for node in nodes_of(device))
    return next((name for name in given if name not in own), None)
