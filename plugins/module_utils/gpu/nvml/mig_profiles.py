"""Names a MIG device's profile as NVIDIA's plugin does, since resource names are made from it."""

from __future__ import annotations

import re
from typing import NamedTuple

# By NVML's constant for a GPU instance profile. The other profiles have no suffix.
SUFFIXES = {
    **dict.fromkeys((7, 8), "+me"),
    **dict.fromkeys((10, 11, 12, 17), "+gfx"),
    **dict.fromkeys((13, 14), "-me"),
    **dict.fromkeys((15, 16), "+me.all"),
}

_PROFILE = r"(?:([0-9]{1,4})c\.)?([0-9]{1,4})g\.([0-9]{1,4})gb([+-][a-z.]+)?"


class Profile(NamedTuple):
    compute_slices: int
    gpu_slices: int
    gigabytes: int
    suffix: str = ""

    def __str__(self) -> str:
        compute = "" if self.compute_slices == self.gpu_slices else f"{self.compute_slices}c."
        return f"{compute}{self.gpu_slices}g.{self.gigabytes}gb{self.suffix}"


def from_name(name: str) -> Profile | None:
    """The profile in a MIG device's name, such as NVIDIA A100-SXM4-40GB MIG 1g.5gb."""
    return _matched(re.search(rf"\bMIG {_PROFILE}", name))


def parse(text: str) -> Profile | None:
    """None unless the whole text is a profile."""
    return _matched(re.fullmatch(_PROFILE, text))


def _matched(match: re.Match[str] | None) -> Profile | None:
    if not match:
        return None
    compute, slices, size, suffix = match.groups("")
    return Profile(int(compute or slices), int(slices), int(size), suffix)


def gigabytes(memory_mib: int, parent_bytes: int) -> int:
    """The share of the parent in eighths, times the parent's GiB, both rounded up. A half rounds up too."""
    eighths = -(-memory_mib * 2**20 * 8 // parent_bytes)
    parent_gib = -(-parent_bytes // 2**30)
    return (eighths * parent_gib + 4) // 8
