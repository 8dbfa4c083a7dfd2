"""Calls to a runtime's CRI service.

ctr cannot make them, and a node may have neither crictl nor a gRPC library. So this speaks the
little HTTP/2 that one call takes.
"""

from __future__ import annotations

import json
import re
import socket
import struct
from typing import Any

_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
_DATA, _HEADERS, _RESET, _SETTINGS, _GO_AWAY, _WINDOW_UPDATE = 0, 1, 3, 4, 7, 8
_END_STREAM, _ACK, _END_HEADERS = 1, 1, 4
_INITIAL_WINDOW_SIZE = 4
_WINDOW = 1 << 24
_FIELDS = (
    (b":method", b"POST"),
    (b":scheme", b"http"),
    (b":authority", b"localhost"),
    (b"content-type", b"application/grpc"),
    (b"te", b"trailers"),
)
# StatusRequest(verbose=True).
_VERBOSE = b"\x08\x01"
# In the answer's `info` map: the key, then the tag and the length of its value.
_CONFIG_ENTRY = re.compile(rb"\x0a\x06config\x12[\x80-\xff]*[\x00-\x7f]")


def _frame(kind: int, flags: int, stream: int, payload: bytes = b"") -> bytes:
    return len(payload).to_bytes(3, "big") + struct.pack(">BBI", kind, flags, stream) + payload


def _request(service: str, method: str, message: bytes) -> bytes:
    path = (b":path", f"/runtime.v1.{service}/{method}".encode())
    fields = b"".join(bytes([0, len(name), *name, len(value), *value]) for name, value in (path, *_FIELDS))
    return (
        _PREFACE
        + _frame(_SETTINGS, 0, 0, struct.pack(">HI", _INITIAL_WINDOW_SIZE, _WINDOW))
        + _frame(_WINDOW_UPDATE, 0, 0, struct.pack(">I", _WINDOW))
        + _frame(_HEADERS, _END_HEADERS, 1, fields)
        + _frame(_DATA, _END_STREAM, 1, struct.pack(">?I", False, len(message)) + message)
    )


def call(
    address: str, method: str, message: bytes, service: str = "RuntimeService", seconds: float = 10
) -> bytes:
    """Send a protobuf message of up to 16 kB. An error status gives an empty answer."""
    answer = b""
    with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as frames:
        connection.settimeout(seconds)
        connection.connect(address)
        connection.sendall(_request(service, method, message))
        while len(head := frames.read(9)) == 9:
            kind, flags = head[3], head[4]
            payload = frames.read(int.from_bytes(head[:3], "big"))
            if kind == _DATA:
                answer += payload
            elif kind == _SETTINGS and not flags & _ACK:
                connection.sendall(_frame(_SETTINGS, _ACK, 0))
            elif kind in (_RESET, _GO_AWAY) or (kind == _HEADERS and flags & _END_STREAM):
                break
    return answer[5:]  # After gRPC's own flag and length.


def config(address: str) -> dict[str, Any] | None:
    """None if the daemon does not say. It may hold registry passwords."""
    try:
        _, text = _CONFIG_ENTRY.split(call(address, "Status", _VERBOSE), maxsplit=1)
        found, _ = json.JSONDecoder().raw_decode(text.decode("utf-8", "replace"))
    except (OSError, ValueError):
        return None
    return found if isinstance(found, dict) else None
