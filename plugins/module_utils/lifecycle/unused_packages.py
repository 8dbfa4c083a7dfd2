"""Which of our packages can go."""

from __future__ import annotations

import re
from collections.abc import Collection
from pathlib import Path

from ..host.changes import Changes
from ..packages.model import PackageManager

_RPM_KERNEL = r"kernel(-64k|-uek|-uek64k)?"
# One that came with the driver's modules may be the kernel that runs.
_KERNEL = re.compile(rf"linux-(image|modules(?!-nvidia))-|{_RPM_KERNEL}(-core|-modules|-\d+\.|$)")
_BUILD_TOOLS = re.compile(rf"dkms$|linux-headers-|{_RPM_KERNEL}-devel|(gcc|g\+\+)-\d+$|gcc-toolset-")
_DKMS = Path("/var/lib/dkms")


def remove(changes: Changes, manager: PackageManager, spared: Collection[str]) -> None:
    record, present = changes.record, manager.installed()
    # A name that is not installed as such may be one build of an rpm that has several.
    ours = [it for it in record.packages if it in present or re.sub(r"-[^-]+-[^-]+$", "", it) in present]
    going = [name for name in ours if name not in spared and not _KERNEL.match(name)]
    # No package dependency says that another DKMS module needs the headers.
    if any(it.is_dir() and not it.name.startswith("nvidia") for it in _DKMS.glob("*")):
        going = [name for name in going if not _BUILD_TOOLS.match(name)]
    while going and (needed := manager.blocked(going).intersection(going)):
        going = [name for name in going if name not in needed]
    if staying := sorted(set(ours) - set(going)):
        changes.warn(f"These packages stay, as the node now relies on them: {', '.join(staying)}.")
    if going or record.holds:
        changes.note("packages and holds", "\n".join(sorted({*going, *record.holds})), "")
    if not changes.check_mode:
        manager.release(changes, [name for name in record.holds if name not in going])
        if going:
            manager.remove(changes, going)
