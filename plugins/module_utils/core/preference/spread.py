"""The choice among replicas and MIG devices, by how much of each GPU is in use."""

from __future__ import annotations

import heapq
from collections import Counter


def spread(
    totals: Counter[str], busy: Counter[str], held: Counter[str], wanted: int, *, packed: bool
) -> list[str]:
    """The device for each of `wanted` IDs: the one that is then least used, or most if packed.

    The counters have each device's IDs: all, those that are not free, and those that the container has.
    """
    step = -1 if packed else 1
    # A tie goes to the device that the container has least of, and then to the first in the list.
    queue = [
        (step * busy[uuid], 0, held[uuid], place, uuid)
        for place, uuid in enumerate(totals)
        if busy[uuid] < totals[uuid]
    ]
    heapq.heapify(queue)
    order = []
    for _ in range(wanted):
        used, picked, required, place, uuid = heapq.heappop(queue)
        order.append(uuid)
        if busy[uuid] + picked + 1 < totals[uuid]:
            heapq.heappush(queue, (used + step, picked + 1, required, place, uuid))
    return order
