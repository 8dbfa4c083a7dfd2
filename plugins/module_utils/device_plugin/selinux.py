"""Lets confined pods open their GPUs under container-selinux, and takes that back.

The device nodes that a runtime makes in a container have the container's own label, and need nothing.
In a user namespace, and under the toolkit's legacy hook, the host's nodes are mounted in instead.
"""

from __future__ import annotations

import json
from pathlib import Path

from ..base.paths import STATE_FILE
from ..host import selinux
from ..host.changes import Changes

# It covers the label of /dev/nvidia* alone. container_use_devices would cover every device, disks included.
_BOOLEAN = "container_use_xserver_devices"
RECORD = STATE_FILE.with_name("selinux.json")
_FORMAT_VERSION = 1


def allow_gpus(changes: Changes, root: Path = Path("/")) -> None:
    """Turn the boolean on, also on a permissive node, which may be set to enforce later."""
    if selinux.boolean(_BOOLEAN, root) is False:
        changes.write(RECORD, json.dumps({"version": _FORMAT_VERSION, "turned_on": [_BOOLEAN]}) + "\n")
        changes.keep_writes()  # A later rollback of the unit leaves the boolean on, and so its record too.
        _set(changes, True)


def restore(changes: Changes, root: Path = Path("/")) -> None:
    """Turn the boolean off if this role turned it on."""
    if str(RECORD) in changes.record.files:
        if selinux.boolean(_BOOLEAN, root):
            _set(changes, False)
        changes.remove(RECORD)


def _set(changes: Changes, value: bool) -> None:
    changes.note(f"SELinux boolean {_BOOLEAN}", *(("off", "on") if value else ("on", "off")))
    if not changes.check_mode:
        selinux.set_boolean(_BOOLEAN, value)
