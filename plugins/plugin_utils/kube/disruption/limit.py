"""The value of gpunode_max_unavailable, and the batches of an upgrade that keep to it."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

from ....module_utils.base.errors import GpunodeError

VARIABLE = "gpunode_max_unavailable"


def count(value: object, hosts: int, variable: str = VARIABLE) -> int:
    """How many of that many hosts a number or a percentage stands for. It is rounded down, but not to 0."""
    found = re.fullmatch(r"([1-9][0-9]{0,8})(%?)", str(value))
    if not found or (found[2] and int(found[1]) > 100):
        raise GpunodeError(
            f'{variable} is {value!r}. Give a number of nodes from 1 up, or a percentage such as "25%".'
        )
    return max(1, hosts * int(found[1]) // 100) if found[2] else int(found[1])


def batches(plans: Sequence[Mapping[str, Any]], sizes: Sequence[object], hosts: int) -> list[int]:
    """The sizes of the batches for these upgrade plans, in their order, in a play of that many hosts.

    None is larger than `sizes` says, whose last item repeats. A batch ends early before it would drain too
    many nodes, and a server has one to itself.
    """
    # An empty node counts too, as the pods of the others move there.
    busy = any(plan["drains"] and plan["workloads"] for plan in plans)
    limit = count(plans[0]["max_unavailable"], hosts) if plans else 1
    made: list[list[Mapping[str, Any]]] = []
    for plan in plans:
        size = count(sizes[min(len(made), len(sizes)) - 1], hosts, "upgrade_batches")
        last = made[-1] if made else []
        too_many = busy and sum(it["drains"] and it["joined"] for it in (*last, plan)) > limit
        if not last or len(last) >= size or too_many or plan["server"] or last[0]["server"]:
            made.append([])
        made[-1].append(plan)
    return list(map(len, made))
