"""Whether a system on which we install no packages is new enough for our units and our program."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress

from ..base import versions
from ..base.process import run

# That of the wheels which the controller fetches.
_OLDEST_GLIBC = "2.28"
# The first to allow Restart= in a unit of Type=oneshot, and the build in which EL 8 added that to its 239.
_OLDEST_SYSTEMD, _OLDEST_EL8_BUILD = 244, 61


def read_problems() -> list[str]:
    libc = None
    with suppress(OSError, ValueError):
        libc = os.confstr("CS_GNU_LIBC_VERSION")
    return list(problems(run(["systemctl", "--version"]).stdout, libc))


def problems(systemd_banner: str, libc: str | None) -> Iterator[str]:
    """The arguments are as `systemctl --version` and `getconf GNU_LIBC_VERSION` print them."""
    banner = systemd_banner.partition("\n")[0]
    version, el8 = re.match(r"systemd (\d+)", banner), re.search(r"\(239-(\d+)\.", banner)
    if version and int(version[1]) < _OLDEST_SYSTEMD and not (el8 and int(el8[1]) >= _OLDEST_EL8_BUILD):
        yield (
            f"The node has {banner}, and our units need systemd {_OLDEST_SYSTEMD}, or "
            f"239-{_OLDEST_EL8_BUILD} on EL 8. Upgrade systemd or the OS."
        )
    if versions.key(versions.find(libc or "") or "0") < versions.key(_OLDEST_GLIBC):
        yield (
            f"The node has {libc or 'no glibc'}, and the device plugin's libraries need glibc "
            f"{_OLDEST_GLIBC}. Use a later OS."
        )
