"""Reads and writes protobuf messages. A bare node has no library for that."""

from __future__ import annotations

from collections.abc import Iterator

_VARINT, _BYTES = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}


def text(message: bytes, number: int) -> str:
    return next(fields(message, number), b"").decode("utf-8", "replace")


def mapping(message: bytes, number: int) -> dict[str, str]:
    return {text(entry, 1): text(entry, 2) for entry in fields(message, number)}


def fields(message: bytes, number: int) -> Iterator[bytes]:
    """The strings or messages in one field."""
    return (data for tag, _, data in _entries(message) if tag == number << 3 | _BYTES)


def number(message: bytes, field: int) -> int:
    """An unsigned integer or a bool."""
    return next((value for tag, value, _ in _entries(message) if tag == field << 3 | _VARINT), 0)


def encode(number: int, data: bytes) -> bytes:
    """A string or a message as one of the fields 1 to 15."""
    size, head = len(data), [number << 3 | _BYTES]
    while size > 0x7F:
        head.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*head, size]) + data


def _entries(message: bytes) -> Iterator[tuple[int, int, bytes]]:
    at = 0
    while at < len(message):
        tag, at = _varint(message, at)
        if tag & 7 in (_VARINT, _BYTES):
            value, at = _varint(message, at)
            size = value if tag & 7 == _BYTES else 0
        else:
            value, size = 0, _FIXED_SIZES[tag & 7]
        yield tag, value, message[at : at + size]
        at += size


def _varint(message: bytes, start: int) -> tuple[int, int]:
    end = next(at for at in range(start, len(message)) if message[at] < 0x80) + 1
    return sum((byte & 0x7F) << 7 * place for place, byte in enumerate(message[start:end])), end
