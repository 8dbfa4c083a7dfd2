"""Checks a node's next boot, and looks for changes left half done. Its GPUs may well work meanwhile."""

from __future__ import annotations

from dataclasses import dataclass

from ...base.errors import GpunodeError
from ...driver import journal, kernels, modules
from ..facts import Facts
from ..upgrade import FILE as UPGRADE_NOTE


@dataclass(frozen=True)
class Pending:
    """Kept apart from the other findings, as the play that verifies may be the one that is half done."""

    bare_kernels: list[str]
    """Those that may boot next and have no NVIDIA module."""
    surely_boots_bare: bool
    driver: str | None
    upgrade: bool

    @property
    def boot_problems(self) -> list[str]:
        """Empty if any kernel that may boot next has its module, as GRUB's choice cannot always be told."""
        if not self.surely_boots_bare:
            return []
        return [
            f"Kernel {self.bare_kernels[-1]} boots next and has no NVIDIA module, so a reboot would lose "
            "the GPUs. Run site.yml. For a driver that you installed, build its module for that kernel."
        ]

    @property
    def driver_problems(self) -> list[str]:
        return [self.driver] if self.driver else []

    @property
    def upgrade_problems(self) -> list[str]:
        if not self.upgrade:
            return []
        return [
            "An upgrade of this node was interrupted, or is still under way. Run upgrade.yml to finish it."
        ]


def read(facts: Facts) -> Pending | None:
    if not (facts.gpu_node and facts.root and facts.release):
        return None
    candidates = kernels.next_to_boot()
    bare = [kernel for kernel in candidates if not modules.on_disk(kernel)]
    driver = _driver_problem(facts.identity.boot_id)
    return Pending(bare, bool(bare) and bare == candidates, driver, UPGRADE_NOTE.exists())


def _driver_problem(boot_id: str) -> str | None:
    try:
        found = journal.load(boot_id)
    except GpunodeError as error:
        return str(error)
    if found.installing or found.unproven or found.stopped:
        return "A change of the driver has not been finished. Run the playbook that began it again."
    return None
