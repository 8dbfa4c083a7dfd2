"""The choice among replicas and MIG devices, by how much of each GPU is in use."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Mapping


def spread(
    totals: Counter[str],
    busy: Counter[str],
    held: Counter[str],
    cards: Mapping[str, str],
    wanted: int,
    *,
    packed: bool,
) -> list[str]:
    """The device for each of `wanted` IDs: a new one for the container, then the least used or the most.

    The counters have each device's IDs: all, those that are not free, and those that the container has.
    `cards` has the GPU of each time-sliced MIG device.
    """
    step = -1 if packed else 1
    picked = Counter[str]()
    had_cards = {cards.get(uuid, uuid) for uuid in held}

    def rank(uuid: str) -> tuple[int, ...]:
        # Replicas of one device give it only once, so the policy comes second.
        repeats = (bool(held[uuid] or picked[uuid]), cards.get(uuid, uuid) in had_cards)
        return (*repeats, step * (busy[uuid] + picked[uuid]), picked[uuid], held[uuid])

    queue = [(rank(uuid), place, uuid) for place, uuid in enumerate(totals) if busy[uuid] < totals[uuid]]
    heapq.heapify(queue)
    order: list[str] = []
    while len(order) < wanted:
        queued, place, uuid = heapq.heappop(queue)
        if queued == rank(uuid):  # Otherwise another device of its card has been picked since.
            order.append(uuid)
            picked[uuid] += 1
            had_cards.add(cards.get(uuid, uuid))
        if busy[uuid] + picked[uuid] < totals[uuid]:
            heapq.heappush(queue, (rank(uuid), place, uuid))
    return order
