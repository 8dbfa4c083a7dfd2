"""What each of many candidate groups is worth, with one candidate in each lane.

A candidate puts its own GPUs in the first seats and the others in the rest. Dividing those others
takes the same steps for every candidate, on different numbers. So the steps, a dynamic programme
over subsets of seats, run only once.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import combinations

from .lanes import Lanes


class Batch:
    """Scores for sets of seats, which are bit masks. Each score has a lane for every candidate."""

    def __init__(self, table: bytes, seats: Sequence[bytes], size: int) -> None:
        """`table` has the score of two GPUs at 16 * one + other."""
        self._table = table
        self._size = size
        self._lanes = Lanes(len(seats[0]))
        self._gpus = {1 << seat: self._lanes.pack(gpus) for seat, gpus in enumerate(seats)}
        self._groups = dict.fromkeys([0, *self._gpus], 0)
        self._divisions: dict[int, int] = {}

    def worths(self) -> list[tuple[int, int]]:
        """Each candidate's best total, and its own score."""
        inside = (1 << self._size) - 1
        own = self._group(inside)
        total = own + self._division(sum(self._gpus) - inside)
        return list(zip(self._lanes.unpack(total), self._lanes.unpack(own)))

    def _group(self, seats: int) -> int:
        """The sum over all pairs."""
        score = self._groups.get(seats)
        if score is None:
            first = seats & -seats
            rest = seats - first
            second = rest & -rest
            if rest == second:
                score = self._lanes.look_up(self._table, self._gpus[first] << 4 | self._gpus[second])
            else:
                score = self._group(rest) + self._group(seats - second) - self._group(rest - second)
                score += self._group(first + second)
            self._groups[seats] = score
        return score

    def _division(self, seats: int) -> int:
        """The highest total of full groups and at most one short group."""
        total = self._divisions.get(seats)
        if total is None:
            members = [seat for seat in self._gpus if seat & seats]
            if len(members) <= self._size:
                total = self._group(seats)
            else:
                total = self._lanes.maximum(
                    self._group(group) + self._division(seats - group)
                    for group in self._first_groups(members)
                )
            self._divisions[seats] = total
        return total

    def _first_groups(self, members: Sequence[int]) -> Iterator[int]:
        """Every group that the first member can be in. Fixing it meets each division only once."""
        first, *others = members
        for size in (self._size, len(members) % self._size):
            if size:
                for companions in combinations(others, size - 1):
                    yield sum(companions, first)
