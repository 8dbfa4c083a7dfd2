"""The best group of whole GPUs, exactly.

A group is worth its own score plus that of the best division of the GPUs that it leaves. Working
that out for every candidate is quick enough for any topology, and on most a bound spares nearly all.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain, combinations

from .batch import Batch

# Two GPU numbers then make a one-byte key, and 120 pairs of scores below 256 fit a lane.
MOST_GPUS = 16
# Enough lanes to hide the interpreter's cost, and few enough to keep a search within about 3 MiB.
_BATCH = 1024
# The best-scoring candidates go first, to set a total that the others must be able to beat.
_FAVOURITES = 128


def best_group(scores: Sequence[Sequence[int]], required: int, size: int) -> list[int]:
    """The best `size` GPUs that include the first `required` ones. `scores` has a byte for each pair.

    The highest total of a division decides, then the group's own score, then the order of the GPUs.
    """
    count = len(scores)
    table = b"".join(bytes(row).ljust(MOST_GPUS, b"\0") for row in scores).ljust(256, b"\0")
    seats = _seatings(count, required, size)
    if required or count <= 2 * size or len(seats[0]) <= _FAVOURITES:
        return _search(table, seats, size)[1]

    own = _own_scores(table, seats[:size])
    ranked = sorted(range(len(own)), key=own.__getitem__, reverse=True)
    best, group = _search(table, _only(ranked[:_FAVOURITES], seats), size)
    # With nothing required, the winner is the best full group of its division, which caps its total.
    full_groups, remainder = divmod(count, size)
    short = max(_own_scores(table, _seatings(count, 0, remainder)[:remainder])) if remainder else 0
    rivals = [each for each in ranked[_FAVOURITES:] if full_groups * own[each] + short > best[0]]
    worth, rival = _search(table, _only(rivals, seats), size)
    return rival if worth > best else group


def _search(table: bytes, seats: Sequence[bytes], size: int) -> tuple[tuple[int, int], list[int]]:
    """The first of the best candidates, after its total and own score."""
    best, winner = (-1, -1), []
    for part in _parts(seats):
        worths = Batch(table, part, size).worths()
        if (worth := max(worths)) > best:
            place = worths.index(worth)
            best, winner = worth, [seat[place] for seat in part[:size]]
    return best, winner


def _own_scores(table: bytes, seats: Sequence[bytes]) -> list[int]:
    return [own for part in _parts(seats) for _, own in Batch(table, part, len(seats)).worths()]


def _parts(seats: Sequence[bytes]) -> Iterator[list[bytes]]:
    for start in range(0, len(seats[0]), _BATCH):
        yield [seat[start : start + _BATCH] for seat in seats]


def _only(candidates: Sequence[int], seats: Sequence[bytes]) -> list[bytes]:
    return [bytes(map(seat.__getitem__, candidates)) for seat in seats]


def _seatings(count: int, required: int, size: int) -> list[bytes]:
    """For each seat, the GPU that each candidate puts there. Its own GPUs take the first `size` seats."""
    free = range(required, count)
    inside, outside = size - required, count - size
    taken = bytes(chain.from_iterable(combinations(free, inside)))
    # Complements come in the opposite order.
    left = bytes(chain.from_iterable(combinations(free, outside)))[::-1]
    return [
        *(bytes([gpu]) * (len(taken) // inside) for gpu in range(required)),
        *(taken[seat::inside] for seat in range(inside)),
        *(left[seat::outside] for seat in range(outside)),
    ]
