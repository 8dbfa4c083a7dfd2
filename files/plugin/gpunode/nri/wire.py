"""ttrpc messages inside NRI's multiplexer: two byte streams over one socket."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import NamedTuple

from ..module_utils.base.errors import GpunodeError

PLUGIN_SERVICE, RUNTIME_SERVICE = 1, 2  # The multiplexer's connections.
REQUEST, RESPONSE = 1, 2

_FRAME = struct.Struct(">II")  # Connection, length.
_HEADER = struct.Struct(">IIBB")  # Length, stream, type, flags.
_LARGEST_BODY = 4 << 20
# The runtime closes a plugin that sends a frame above 4096 bytes, or more than 256 that it has yet to read.
_PIECE = 4096 - _FRAME.size
LARGEST_REPLY = 240 * _PIECE


class ProtocolError(GpunodeError):
    """The connection cannot be used any further."""


class Message(NamedTuple):
    connection: int
    stream: int
    type: int
    body: bytes


def encode(message: Message) -> bytes:
    data = _HEADER.pack(len(message.body), message.stream, message.type, 0) + message.body
    pieces = (data[start : start + _PIECE] for start in range(0, len(data), _PIECE))
    return b"".join(_FRAME.pack(message.connection, len(piece)) + piece for piece in pieces)


class Decoder:
    """Takes the socket's bytes in pieces of any size. It holds at most one message for each connection."""

    def __init__(self) -> None:
        self._header = b""
        self._connection = self._left = 0  # Of the frame that is arriving.
        self._streams = {PLUGIN_SERVICE: bytearray(), RUNTIME_SERVICE: bytearray()}

    def feed(self, data: bytes) -> list[Message]:
        """The messages that are now complete. A length is refused as soon as its header is."""
        messages: list[Message] = []
        rest = memoryview(data)
        while rest:
            count = self._left or _FRAME.size - len(self._header)
            piece, rest = rest[:count], rest[count:]
            if not self._left:
                self._extend_header(bytes(piece))
                continue
            self._left -= len(piece)
            if self._connection in self._streams:
                self._streams[self._connection] += piece
                messages += self._complete()
        return messages

    def _extend_header(self, piece: bytes) -> None:
        self._header += piece
        if len(self._header) == _FRAME.size:
            self._connection, self._left = _FRAME.unpack(self._header)
            self._header = b""
            _check_size("frame", self._left, _HEADER.size + _LARGEST_BODY)

    def _complete(self) -> Iterator[Message]:
        buffer = self._streams[self._connection]
        while len(buffer) >= _HEADER.size:
            length, stream, type, _ = _HEADER.unpack_from(buffer)
            _check_size("message", length, _LARGEST_BODY)
            end = _HEADER.size + length
            if len(buffer) < end:
                return
            yield Message(self._connection, stream, type, bytes(buffer[_HEADER.size : end]))
            del buffer[:end]


def _check_size(what: str, size: int, limit: int) -> None:
    if size > limit:
        raise ProtocolError(
            f"The runtime sent an oversized {what} of {size} bytes, where ttrpc allows 4 MiB. Check that "
            "--nri-socket is its NRI socket. If so, upgrade it: an old one cannot split its list of pods."
        )
