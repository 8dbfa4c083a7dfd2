"""Varied requests, timed over the socket. Encoding, decoding and checking are outside the timing."""

import random
import time
from collections.abc import Sequence
from typing import NamedTuple

from gpunode.deviceplugin import deviceplugin_pb2 as api

from . import BenchError
from .node import Plugin

_PATIENCE_SECONDS = 300  # An exhaustive search of 16 GPUs takes many seconds.


class Request(NamedTuple):
    available: list[str]
    required: list[str]
    size: int

    def is_met_by(self, chosen: Sequence[str]) -> bool:
        distinct = set(chosen)
        whole = len(chosen) == len(distinct) == self.size
        return whole and distinct.issuperset(self.required) and distinct.issubset(self.available)


def any_request(ids: Sequence[str], rng: random.Random) -> Request:
    """Up to a quarter of the devices are in use, and one request in four has a required device."""
    available = rng.sample(ids, rng.randint(len(ids) - len(ids) // 4, len(ids)))
    # One GPU, or all that are free, would need no search.
    size = rng.randint(2, min(len(available) - 1, 8))
    return Request(available, available[: rng.random() < 0.25], size)


def four_on_an_empty_node(ids: Sequence[str], rng: random.Random) -> Request:
    available = rng.sample(ids, len(ids))
    return Request(available, available[: rng.random() < 0.5], 4)


def empty(plugin: Plugin) -> float:
    return _timed(plugin, "GetDevicePluginOptions", b"")[0]


def prefer(plugin: Plugin, request: Request) -> tuple[float, list[str]]:
    message = api.PreferredAllocationRequest()
    message.container_requests.add(
        available_deviceIDs=request.available,
        must_include_deviceIDs=request.required,
        allocation_size=request.size,
    )
    seconds, answer = _timed(plugin, "GetPreferredAllocation", message.SerializeToString())
    return seconds, api.PreferredAllocationResponse.FromString(answer).container_responses[0].deviceIDs[:]


def admit(plugin: Plugin, request: Request) -> tuple[float, list[str]]:
    """Both calls for one container. Like the kubelet, it fills a short answer up."""
    seconds, chosen = prefer(plugin, request)
    ids = list(dict.fromkeys([*request.required, *chosen, *request.available]))[: request.size]
    message = api.AllocateRequest(container_requests=[api.ContainerAllocateRequest(devices_ids=ids)])
    more_seconds, answer = _timed(plugin, "Allocate", message.SerializeToString())
    (response,) = api.AllocateResponse.FromString(answer).container_responses
    given = [device.name.partition("=")[2] for device in response.cdi_devices]
    if set(given or response.envs["NVIDIA_VISIBLE_DEVICES"].split(",")) != set(ids):
        raise BenchError(f"{plugin.name} allocated {response} for {ids}.")
    return seconds + more_seconds, chosen


def _timed(plugin: Plugin, method: str, request: bytes) -> tuple[float, bytes]:
    call = plugin.connection.channel.unary_unary(f"/v1beta1.DevicePlugin/{method}")
    started = time.perf_counter()
    answer = call(request, timeout=_PATIENCE_SECONDS)
    return time.perf_counter() - started, answer
