"""The layouts that nvidia-mig-parted ships, worked out from a GPU's own profiles."""

from __future__ import annotations

from collections.abc import Sequence

from ..gpu.mig_geometry import GpuProfile
from .model import Wish
from .placement import ImpossibleLayoutError, by_name, most_of

BALANCED = "balanced"
# By the GPU's slices: how many instances of each size.
_BALANCED = {7: {1: 2, 2: 1, 3: 1}, 4: {1: 2, 2: 1}}


def devices_of(wish: Wish, profiles: Sequence[GpuProfile]) -> dict[str, int]:
    if wish.stock is None:
        return dict(wish.devices)
    if wish.stock == BALANCED:
        return _balanced(profiles)
    profile = by_name(profiles).get(wish.stock)
    if profile is None:
        raise ImpossibleLayoutError(f"has no profile {wish.stock}.")
    return {profile.name: max(most_of(profile, profiles), 1)}


def _balanced(profiles: Sequence[GpuProfile]) -> dict[str, int]:
    plain = sorted((it for it in profiles if it.name.endswith("gb")), key=lambda it: -it.size)
    smallest = {profile.slices: profile.name for profile in plain}
    counts = _BALANCED.get(max(smallest, default=0))
    if counts is None or not counts.keys() <= smallest.keys():
        raise ImpossibleLayoutError("has no balanced layout.")
    return {smallest[slices]: count for slices, count in counts.items()}
