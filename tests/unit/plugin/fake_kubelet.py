"""The kubelet's side of the device plugin API, over real sockets."""

import queue
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from urllib.parse import quote

import grpc

from gpunode.deviceplugin import deviceplugin_pb2 as api

PATIENCE = 20  # Seconds before a test gives up.


class Connection:
    """A plugin that the kubelet has dialled and is watching."""

    def __init__(self, socket, request=None):
        self.request = request
        self.channel = grpc.insecure_channel(
            f"unix:{quote(str(socket))}", [("grpc.use_local_subchannel_pool", 1)]
        )
        self.options = self.call("GetDevicePluginOptions", api.Empty(), api.DevicePluginOptions)
        self.latest = None  # Whether each device is healthy, by ID.
        self._lists = queue.Queue()
        self.stream = self.channel.unary_stream(
            "/v1beta1.DevicePlugin/ListAndWatch",
            api.Empty.SerializeToString,
            api.ListAndWatchResponse.FromString,
        )(api.Empty())
        threading.Thread(target=self._watch, daemon=True).start()

    def _watch(self):
        with suppress(grpc.RpcError):
            for response in self.stream:
                self.latest = {device.ID: device.health == "Healthy" for device in response.devices}
                self._lists.put(list(response.devices))
        self._lists.put(None)

    def next_list(self):
        """The next list of devices, or None if the stream has ended."""
        return self._lists.get(timeout=PATIENCE)

    def call(self, method, request, response_type):
        path = f"/v1beta1.DevicePlugin/{method}"
        call = self.channel.unary_unary(path, type(request).SerializeToString, response_type.FromString)
        return call(request, timeout=PATIENCE)

    def allocate(self, *ids):
        request = api.AllocateRequest(container_requests=[api.ContainerAllocateRequest(devices_ids=ids)])
        (response,) = self.call("Allocate", request, api.AllocateResponse).container_responses
        return response

    def prefer(self, available, size, required=()):
        request = api.PreferredAllocationRequest()
        request.container_requests.add(
            available_deviceIDs=available, must_include_deviceIDs=required, allocation_size=size
        )
        answer = self.call("GetPreferredAllocation", request, api.PreferredAllocationResponse)
        (response,) = answer.container_responses
        return list(response.deviceIDs)

    def close(self):
        self.channel.close()


class FakeKubelet:
    def __init__(self, folder):
        self.socket = folder / "kubelet.sock"
        self.refusals = []  # Each is the answer to one Register call.
        self._registered = queue.Queue()
        self._connections = []
        self._server = None

    def start(self, *, clear_folder=True):
        self.socket.parent.mkdir(exist_ok=True)
        for path in self.socket.parent.iterdir():
            if clear_folder and path.is_socket():
                path.unlink(missing_ok=True)
        register = grpc.unary_unary_rpc_method_handler(
            self._register, api.RegisterRequest.FromString, api.Empty.SerializeToString
        )
        handler = grpc.method_handlers_generic_handler("v1beta1.Registration", {"Register": register})
        self._server = grpc.server(ThreadPoolExecutor(2), handlers=[handler])
        self._server.add_insecure_port(f"unix:{quote(str(self.socket))}")
        self._server.start()

    def stop(self):
        if self._server:
            self._server.stop(grace=None).wait()
        while self._connections:
            self._connections.pop().close()

    def next_plugin(self):
        return self._registered.get(timeout=PATIENCE)

    def plugin(self, resource):
        return [each for each in self._connections if each.request.resource_name == resource][-1]

    def devices(self):
        """What the node would advertise: for each resource, whether each device is healthy."""
        last = {each.request.resource_name: each for each in list(self._connections)}
        return {
            resource: {id: healthy and each.stream.is_active() for id, healthy in each.latest.items()}
            for resource, each in last.items()
            if each.latest
        }

    def wait_for(self, devices):
        """Each resource's devices are a list of healthy IDs, or a mapping as in `devices`."""
        wanted = {
            name: ids if isinstance(ids, dict) else dict.fromkeys(ids, True) for name, ids in devices.items()
        }
        deadline = time.monotonic() + PATIENCE
        while (found := self.devices()) != wanted and time.monotonic() < deadline:
            time.sleep(0.01)
        assert found == wanted, f"The kubelet has {found}, and not {wanted}"

    def _register(self, request, context):
        if self.refusals:
            context.abort(grpc.StatusCode.UNKNOWN, self.refusals.pop())
        rivals = [each for each in self._connections if each.request.resource_name == request.resource_name]
        if any(each.stream.is_active() for each in rivals):
            context.abort(grpc.StatusCode.UNKNOWN, "device plugin already connected")
        # Like the real one, it dials back before it answers.
        self._connections.append(Connection(self.socket.with_name(request.endpoint), request))
        self._registered.put(self._connections[-1])
        return api.Empty()
