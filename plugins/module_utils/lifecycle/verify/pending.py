"""What is wrong with a node whose GPUs may well work now: its next boot, and changes left half done."""

from __future__ import annotations

from ...base.entry import Result
from ...base.errors import GpunodeError
from ...driver import journal, kernels, modules
from ..facts import Facts
from ..upgrade import FILE as UPGRADE_NOTE


def read(facts: Facts) -> Result | None:
    """Kept apart from the other findings, as the play that verifies may be the one that is half done."""
    if not (facts.gpu_node and facts.root and facts.release):
        return None
    candidates = kernels.next_to_boot()
    bare = [kernel for kernel in candidates if not modules.on_disk(kernel)]
    return {
        "bare_kernels": bare,
        "surely_boots_bare": bool(bare) and bare == candidates,
        "driver": _driver_problem(facts.identity.boot_id),
        "upgrade": UPGRADE_NOTE.exists(),
    }


def boot_problems(pending: Result) -> list[str]:
    """Empty if any kernel that may boot next has its module, as GRUB's choice cannot always be told."""
    if not pending["surely_boots_bare"]:
        return []
    return [
        f"Kernel {pending['bare_kernels'][-1]} boots next and has no NVIDIA module, so a reboot would lose "
        "the GPUs. Run site.yml. For a driver that you installed, build its module for that kernel."
    ]


def driver_problems(pending: Result) -> list[str]:
    return [pending["driver"]] if pending["driver"] else []


def upgrade_problems(pending: Result) -> list[str]:
    problem = "An upgrade of this node was interrupted, or is still under way. Run upgrade.yml to finish it."
    return [problem] if pending["upgrade"] else []


def _driver_problem(boot_id: str) -> str | None:
    try:
        found = journal.load(boot_id)
    except GpunodeError as error:
        return str(error)
    if found.installing or found.unproven or found.stopped:
        return "A change of the driver has not been finished. Run the playbook that began it again."
    return None
