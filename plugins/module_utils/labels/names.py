"""Tells which label keys are GPU feature discovery's, and makes any text fit a label."""

from __future__ import annotations

import re
from collections.abc import Mapping

PREFIX = "nvidia.com/"
# The GPU Operator's, and not GPU feature discovery's. DaemonSets select on it.
PRESENT = f"{PREFIX}gpu.present"
LIMIT = 63

_DEVICE = (
    r"(product|count|replicas|sharing-strategy|memory|multiprocessors|slices\.[gc]i"
    r"|engines\.(copy|decoder|encoder|jpeg|ofa))"
)
_DISCOVERED = re.compile(
    rf"""(gpu|mig-\d[\w.-]*)\.{_DEVICE}
    | gpu\.(machine|family|mode|clique|compute\.(major|minor))
    | cuda\.(driver|runtime)(-version)?\.(major|minor)
    | cuda\.(driver\.rev|driver-version\.(revision|full)|runtime-version\.full)
    | mig\.(capable|strategy) | mps\.capable | gfd\.timestamp
    | vgpu\.(present|host-driver-(version|branch))""",
    re.VERBOSE,
)


def is_discovered(key: str) -> bool:
    """Whether GPU feature discovery writes this key on some node. Admins own many others under the prefix."""
    return key.startswith(PREFIX) and bool(_DISCOVERED.fullmatch(key.removeprefix(PREFIX)))


def fit(text: str, *kept: str, joint: str = "-") -> str:
    """A valid label value, or name of a key, of these parts. To shorten it, the first part gives way."""
    tail = joint.join(filter(None, map(_clean, kept)))[-LIMIT:]
    room = max(LIMIT - len(tail) - len(joint), 0) if tail else LIMIT
    head = _clean(_clean(text)[:room])
    return _clean(joint.join(filter(None, (head, tail))))


def as_lines(labels: Mapping[str, str]) -> str:
    """The form that Node Feature Discovery reads."""
    return "".join(f"{key}={value}\n" for key, value in sorted(labels.items()))


def _clean(text: str) -> str:
    return "-".join(re.sub(r"[^A-Za-z0-9_. -]", "", text).split()).strip("-_.")
