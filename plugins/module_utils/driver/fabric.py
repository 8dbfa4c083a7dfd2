"""Whether a freshly loaded driver answers, and the wait for the NVLink fabric."""

from __future__ import annotations

import re

from ..base.errors import GpunodeError
from ..base.names import some
from ..base.process import last_lines, run
from ..base.waiting import Deadline
from ..host import systemd
from ..maintenance.clients import FABRIC_MANAGER
from .request import PREFIX

# Not NVML in this process, which would need the node's Python libraries and would keep the driver busy.
_QUERY = ["nvidia-smi", "--query-gpu=pci.bus_id,fabric.state,fabric.status", "--format=csv,noheader"]
_LOST_GPU = "Unable to determine the device handle"


def require_answer() -> None:
    """Raise unless the driver lists a GPU. One lost GPU fails nvidia-smi, and is for verify to report."""
    done = run(["nvidia-smi", "-L"], check=False, timeout=300)
    others_answer = _LOST_GPU in done.stdout + done.stderr and re.search(r"^GPU \d+: ", done.stdout, re.M)
    if done.returncode != 0 and not others_answer:
        raise GpunodeError(
            f"The driver is loaded, and nvidia-smi fails: {last_lines(done.stdout + done.stderr, 8)}\n"
            "Look for NVRM lines in `journalctl -k`."
        )


def unready(answer: str) -> dict[str, str]:
    """The state of each GPU that is not in its fabric. Those before Hopper report none."""
    rows = (
        [cell.strip(" []") for cell in line.split(",")]
        for line in answer.splitlines()
        if line.count(",") == 2
    )
    return {
        address: status if state == "Completed" else state
        for address, state, status in rows
        if state not in ("N/A", "Not Supported") and (state, status) != ("Completed", "Success")
    }


def _ask() -> str:
    """nvidia-smi fails if one GPU is lost. Verify reports that, and the node is still set up for the rest."""
    done = run(_QUERY, check=False, timeout=300)
    if done.returncode != 0 and _LOST_GPU not in done.stdout + done.stderr:
        raise GpunodeError(
            f"nvidia-smi cannot tell the state of the NVLink fabric: {last_lines(done.stdout + done.stderr)}"
        )
    return done.stdout


def wait(seconds: float) -> None:
    for _ in Deadline(seconds).attempts(pause=1):
        waiting, running = unready(_ask()), systemd.status(FABRIC_MANAGER).active
        if running and not waiting:
            return
        if not running:
            break
    states = some([f"{address} ({state})" for address, state in waiting.items()])
    cause = (
        f"These GPUs have not joined the NVLink fabric: {states}"
        if running
        else f"{FABRIC_MANAGER} is not running"
    )
    raise GpunodeError(
        f"{cause}, so CUDA fails with error 802. See /var/log/fabricmanager.log; if the fabric only needs "
        f"longer, raise {PREFIX}fabric_timeout.\n{systemd.journal(FABRIC_MANAGER)}".strip()
    )
