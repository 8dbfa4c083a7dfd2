"""Where on a GPU each instance goes. The driver's own choice can leave no room for the next one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

from ..base.errors import GpunodeError
from ..gpu.mig_geometry import Compute, GpuProfile, Instance, listed

# NVML lists a GPU instance's compute profiles only once it exists. These are the parts of every known GPU.
_PART_SLICES = (1, 2, 3, 4)

_Request = tuple[GpuProfile, tuple[Compute, ...]]


class ImpossibleLayoutError(GpunodeError):
    """Its text goes on from the GPU's name."""


def place(devices: Mapping[str, int], profiles: Sequence[GpuProfile]) -> tuple[Instance, ...]:
    """The instances that give these devices, largest first. The same input gives the same answer."""
    known = by_name(profiles)
    parts: dict[GpuProfile, list[int]] = {}
    for name, count in devices.items():
        profile, slices = _resolve(name, known)
        parts.setdefault(profile, []).extend([slices] * count)
    requests = [
        (profile, compute)
        for profile in sorted(parts, key=lambda it: (-it.size, -it.slices, it.name))
        for compute in _pack(parts[profile], profile.slices)
    ]
    starts = _starts(requests, frozenset()) if _within_limits(requests, profiles) else None
    if starts is None:
        raise ImpossibleLayoutError(f"has no room for {listed(devices)}.")
    return tuple(
        Instance(profile.name, start, compute) for (profile, compute), start in zip(requests, starts)
    )


def most_of(profile: GpuProfile, profiles: Sequence[GpuProfile]) -> int:
    """How many fit. An A30 claims more than that."""
    count = min(profile.most, len(profile.starts))
    while count and not _fit([(profile, ())] * count, profiles):
        count -= 1
    return count


def by_name(profiles: Sequence[GpuProfile]) -> dict[str, GpuProfile]:
    """Of two profiles with one name, the first."""
    known: dict[str, GpuProfile] = {}
    for profile in profiles:
        known.setdefault(profile.name, profile)
    return known


def _resolve(name: str, known: Mapping[str, GpuProfile]) -> tuple[GpuProfile, int]:
    """The GPU instance's profile, and the compute instance's slices."""
    if name in known:
        return known[name], known[name].slices
    part, _, whole = name.partition("c.")
    if whole in known and int(part) in _PART_SLICES and int(part) < known[whole].slices:
        return known[whole], int(part)
    raise ImpossibleLayoutError(f"has no profile {name}.")


def _pack(parts: Sequence[int], room: int) -> list[tuple[Compute, ...]]:
    """Compute instances share a GPU instance while it has room."""
    groups: list[list[int]] = []
    for part in sorted(parts, reverse=True):
        group = next((group for group in groups if sum(group) + part <= room), None)
        if group is None:
            groups.append([part])
        else:
            group.append(part)
    return [tuple(Compute(part) for part in group) for group in groups]


def _fit(requests: Sequence[_Request], profiles: Sequence[GpuProfile]) -> bool:
    return _within_limits(requests, profiles) and _starts(requests, frozenset()) is not None


def _within_limits(requests: Sequence[_Request], profiles: Sequence[GpuProfile]) -> bool:
    """Placements cover memory only. The largest profile has all of the GPU's slices and engines."""
    chosen = [profile for profile, _ in requests]
    return (
        all(count <= profile.most for profile, count in Counter(chosen).items())
        and sum(it.slices for it in chosen) <= max((it.slices for it in profiles), default=0)
        and sum(it.ofa_engines for it in chosen) <= max((it.ofa_engines for it in profiles), default=0)
    )


def _starts(requests: Sequence[_Request], taken: frozenset[int]) -> list[int] | None:
    if not requests:
        return []
    profile = requests[0][0]
    for start in sorted(profile.starts):
        span = range(start, start + profile.size)
        if taken.isdisjoint(span) and (rest := _starts(requests[1:], taken.union(span))) is not None:
            return [start, *rest]
    return None
