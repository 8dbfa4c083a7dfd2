"""Arithmetic on many small numbers at once, each in 16 bits of one Python integer.

Adding two such integers adds lane to lane at the speed of C, so a node needs no array library.
Every lane must stay below 2**15: the top bit is kept for comparing.
"""

from __future__ import annotations

import struct
from collections.abc import Iterable


class Lanes:
    def __init__(self, count: int) -> None:
        self._count = count
        self._top_bits = int.from_bytes(b"\x00\x80" * count, "little")

    def pack(self, values: bytes) -> int:
        wide = bytearray(2 * self._count)
        wide[::2] = values
        return int.from_bytes(wide, "little")

    def unpack(self, vector: int) -> tuple[int, ...]:
        return struct.unpack(f"<{self._count}H", vector.to_bytes(2 * self._count, "little"))

    def look_up(self, table: bytes, keys: int) -> int:
        """table[key] in each lane. Keys are below 256, and table[0] must be 0 for the high bytes' sake."""
        return int.from_bytes(keys.to_bytes(2 * self._count, "little").translate(table), "little")

    def maximum(self, vectors: Iterable[int]) -> int:
        top_bits = self._top_bits
        room = top_bits  # 2**15 minus the maximum so far.
        for vector in vectors:
            # Where a lane reaches its top bit, the bits below say by how much it beats the maximum.
            excess = room + vector
            reached = excess & top_bits
            room -= excess & (reached - (reached >> 15))
        return top_bits - room
