"""Which runtimes apply the CDI devices in an NRI reply. The others drop them, and say nothing."""

from __future__ import annotations

import re

# containerd 2.0 calls itself by the last part of its Go module's path.
_NAMES = {"v2": "containerd"}
# From the first version up to, and without, the second.
_HONOURING = {
    "containerd": (((1, 7, 30), (1, 8, 0)), ((2, 1, 0), None)),
    "cri-o": (((1, 34, 0), None),),
}
_VERSION = re.compile(r"v?([0-9]{1,4})\.([0-9]{1,4})\.([0-9]{1,4})(?![0-9])([-~.]?(?:alpha|beta|rc|dev))?")


def describe(name: str, version: str) -> str:
    return f"{_NAMES.get(name, name) or 'an unnamed runtime'} {version}".strip()


def honours_cdi_devices(name: str, version: str) -> bool:
    """False when in doubt, as applying the specs directly works everywhere."""
    parts = _VERSION.match(version.strip())
    if not parts:
        return False
    number, is_prerelease = tuple(map(int, parts.groups()[:3])), bool(parts[4])
    return any(
        (number > first if is_prerelease else number >= first) and (end is None or number < end)
        for first, end in _HONOURING.get(name, ())
    )
