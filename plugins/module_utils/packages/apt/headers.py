"""The kernel headers that DKMS needs on Debian and Ubuntu."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from ...base.errors import GpunodeError
from ...host.changes import Changes
from . import commands
from .kernels import at_versions, unobtainable

_TRACKING_IMAGE = re.compile(r"linux-image-(?!unsigned-|extra-)[a-z][a-z0-9.-]*(?<!-dbg)")


def lacking(changes: Changes, kernels: Sequence[str], *, fresh: bool) -> list[str]:
    """The headers of these kernels, and those that follow the node's kernel upgrades."""
    needed = {
        f"linux-headers-{k}".lower(): k for k in kernels if not Path("/lib/modules", k, "build").is_dir()
    }
    present = commands.installed()
    images = {
        name.replace("-image-", "-headers-"): package.version
        for name, package in present.items()
        if _TRACKING_IMAGE.fullmatch(name) and name.replace("-image-", "-headers-") not in present
    }
    if absent := [name for name, kernel in needed.items() if unobtainable(name, kernel, fresh=fresh)]:
        raise GpunodeError(
            f"The node's repositories have no {', '.join(absent)}, so the driver cannot be built for kernel "
            f"{', '.join(needed[name] for name in absent)}. Run `apt-get update`; if that does not bring "
            "them, upgrade the kernel and reboot, or install its headers by hand."
        )
    # A trial build needs it before the driver brings it.
    dkms = [] if "dkms" in present else ["dkms"]
    return [*needed, *dkms, *at_versions(changes, images, "no driver", fresh=fresh)]
