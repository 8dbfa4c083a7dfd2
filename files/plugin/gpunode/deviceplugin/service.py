"""The DevicePlugin service of one resource."""

from __future__ import annotations

import logging
import threading
from collections.abc import Iterator, Mapping
from typing import Callable, Optional

import grpc

from ..agent.planner import Planner
from ..agent.state import NodeState
from ..module_utils.base.errors import GpunodeError
from ..module_utils.kubelet.device_list import by_id
from ..module_utils.sharing.offers import Offer, Offers
from ..module_utils.sharing.preference import Chooser
from . import allocation
from . import deviceplugin_pb2 as api
from .allocation import allocate
from .holders import DeviceManager

log = logging.getLogger(__name__)

# A device's ID, whether it is healthy, and its NUMA node.
_Entry = tuple[str, bool, Optional[int]]


class DevicePluginService:
    """Answers from the planner's state, never from NVML, and counts its ListAndWatch streams."""

    def __init__(
        self, resource: str, planner: Planner, manager: DeviceManager, on_hang_up: Callable[[], None]
    ) -> None:
        self._on_hang_up = on_hang_up
        self._resource = resource
        self._planner, self._manager = planner, manager
        self._known: tuple[Offers, Mapping[str, Offer]] = ({}, {})
        self._chooser: tuple[NodeState, Chooser] | None = None
        self._counting = threading.Lock()
        self.streams_open = 0
        self.streams_ended = 0

    def options(self) -> api.DevicePluginOptions:
        checks = allocation.needs_replay_check(self._planner.state.config)
        return api.DevicePluginOptions(pre_start_required=checks, get_preferred_allocation_available=True)

    def handler(self) -> grpc.GenericRpcHandler:
        unary, stream = grpc.unary_unary_rpc_method_handler, grpc.unary_stream_rpc_method_handler
        return grpc.method_handlers_generic_handler(
            "v1beta1.DevicePlugin",
            {
                "GetDevicePluginOptions": unary(
                    lambda request, context: self.options(),
                    api.Empty.FromString,
                    api.DevicePluginOptions.SerializeToString,
                ),
                "ListAndWatch": stream(
                    self._list_and_watch, api.Empty.FromString, api.ListAndWatchResponse.SerializeToString
                ),
                "GetPreferredAllocation": unary(
                    self._prefer,
                    api.PreferredAllocationRequest.FromString,
                    api.PreferredAllocationResponse.SerializeToString,
                ),
                "Allocate": unary(
                    self._allocate, api.AllocateRequest.FromString, api.AllocateResponse.SerializeToString
                ),
                "PreStartContainer": unary(
                    self._pre_start,
                    api.PreStartContainerRequest.FromString,
                    api.PreStartContainerResponse.SerializeToString,
                ),
            },
        )

    def _offers(self, state: NodeState) -> Mapping[str, Offer]:
        """The resource's offers by device ID. There can be thousands, so the last answer is kept."""
        known = self._known
        if known[0] is not state.offers:
            known = self._known = (state.offers, by_id(state.offers.get(self._resource, ())))
        return known[1]

    def _list_and_watch(
        self, request: api.Empty, context: grpc.ServicerContext
    ) -> Iterator[api.ListAndWatchResponse]:
        with self._counting:
            self.streams_open += 1
        if not context.add_callback(self._end_stream):
            self._end_stream()
        planner, state, sent = self._planner, None, None
        # An empty list is the last: without it, the kubelet would keep the capacity for five minutes.
        while sent != []:
            with planner.changed:
                while planner.state is state and context.is_active():
                    planner.changed.wait()
                state = planner.state
            if not context.is_active():
                return
            listed = {**self._offers(state), **by_id(state.returning.get(self._resource, ()))}
            entries = [
                (id, not state.fault(offer), offer.device.gpu.numa_node) for id, offer in listed.items()
            ]
            if entries != sent:
                yield _listing(entries)
                sent = entries

    def _end_stream(self) -> None:
        with self._counting:
            self.streams_open -= 1
            self.streams_ended += 1
        with self._planner.changed:
            self._planner.changed.notify_all()
        self._on_hang_up()

    def _prefer(
        self, request: api.PreferredAllocationRequest, context: grpc.ServicerContext
    ) -> api.PreferredAllocationResponse:
        state, cached = self._planner.state, self._chooser
        if cached is None or cached[0] is not state:
            links = state.inventory.links if state.inventory else ()
            chooser = Chooser(self._offers(state), links, state.config.allocation_policy)
            cached = self._chooser = (state, chooser)
        response = api.PreferredAllocationResponse()
        for each in request.container_requests:
            available, required = each.available_deviceIDs[:], each.must_include_deviceIDs[:]
            response.container_responses.add(
                deviceIDs=cached[1].choose(available, required, each.allocation_size)
            )
        return response

    def _allocate(self, request: api.AllocateRequest, context: grpc.ServicerContext) -> api.AllocateResponse:
        planner, resource = self._planner, self._resource
        wanted = [container.devices_ids[:] for container in request.container_requests]
        ids = [id for each in wanted for id in each]
        try:
            with planner.changed:
                state = planner.state
                defined = planner.specs.defined() if state.config.uses_cdi else {}
                responses = [allocate(self._offers(state), each, state, defined) for each in wanted]
                self._manager.grant(resource, ids)
        except GpunodeError as error:
            message = f'invalid allocation request for "{resource}": invalid request: {error}'
            log.error("%s", message)
            context.abort(grpc.StatusCode.UNKNOWN, message)
        log.info("Allocated %s: %s", resource, ", ".join(ids))
        return api.AllocateResponse(container_responses=responses)

    def _pre_start(
        self, request: api.PreStartContainerRequest, context: grpc.ServicerContext
    ) -> api.PreStartContainerResponse:
        state = self._planner.state
        try:
            allocation.check_replay(self._resource, self._offers(state), request.devices_ids[:], state)
        except GpunodeError as error:
            log.error("%s", error)
            context.abort(grpc.StatusCode.FAILED_PRECONDITION, str(error))
        return api.PreStartContainerResponse()


def _listing(entries: list[_Entry]) -> api.ListAndWatchResponse:
    response = api.ListAndWatchResponse()
    for id, healthy, numa_node in entries:
        device = response.devices.add(ID=id, health="Healthy" if healthy else "Unhealthy")
        if numa_node is not None:
            device.topology.nodes.add(ID=numa_node)
    return response
