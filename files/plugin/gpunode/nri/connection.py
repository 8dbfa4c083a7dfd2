"""One connection to the runtime, from the registration to its end."""

from __future__ import annotations

import socket
from typing import Callable

from google.protobuf.message import DecodeError

from ..module_utils.base.waiting import Deadline
from . import api_pb2 as api
from . import wire
from .flags import Settings
from .service import NriService

_TICK_SECONDS = 0.25
_SEND_SECONDS = 10
# The runtime admits plugins one at a time, and gives each 5 s to register.
_HANDSHAKE_SECONDS = 60
_READ_BYTES = 1 << 16


def converse(settings: Settings, service: NriService, go_on: Callable[[], bool]) -> None:
    """Serve until `go_on` says no. Any other end raises OSError or ProtocolError."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM) as link:
        link.settimeout(_TICK_SECONDS)
        link.connect(str(settings.socket))
        _send(link, _registration(settings))
        decoder, deadline = wire.Decoder(), Deadline(_HANDSHAKE_SECONDS)
        while go_on():
            if not service.synchronized and deadline.expired:
                raise wire.ProtocolError("The runtime does not finish the registration. See its journal.")
            for message in decoder.feed(_receive(link)):
                if (message.connection, message.type) == (wire.PLUGIN_SERVICE, wire.REQUEST):
                    body = service.answer(message.body).SerializeToString()
                    _send(link, message._replace(type=wire.RESPONSE, body=body))
                elif (message.connection, message.type) == (wire.RUNTIME_SERVICE, wire.RESPONSE):
                    _check_registered(message.body)


def _registration(settings: Settings) -> wire.Message:
    plugin = api.RegisterPluginRequest(plugin_name=settings.name, plugin_idx=f"{settings.index:02d}")
    request = api.Request(
        service="nri.pkg.api.v1alpha1.Runtime", method="RegisterPlugin", payload=plugin.SerializeToString()
    )
    return wire.Message(wire.RUNTIME_SERVICE, 1, wire.REQUEST, request.SerializeToString())


def _check_registered(body: bytes) -> None:
    try:
        status = api.Response.FromString(body).status
    except DecodeError as error:
        raise wire.ProtocolError(f"The reply to the registration cannot be decoded: {error}.") from error
    if status.code:
        raise wire.ProtocolError(f"The runtime refused the registration: {status.message}")


def _receive(link: socket.socket) -> bytes:
    """Nothing, after a tick of silence."""
    link.settimeout(_TICK_SECONDS)
    try:
        data = link.recv(_READ_BYTES)
    except socket.timeout:
        return b""
    if not data:
        raise wire.ProtocolError("The runtime closed the connection.")
    return data


def _send(link: socket.socket, message: wire.Message) -> None:
    link.settimeout(_SEND_SECONDS)
    link.sendall(wire.encode(message))
