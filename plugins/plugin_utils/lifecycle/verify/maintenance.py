"""How a node's next boot and unfinished maintenance count, which depends on the play that verifies."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ....module_utils.lifecycle import chain
from ....module_utils.lifecycle.verify import pending


@dataclass
class Judgement:
    found: chain.Findings = field(default_factory=dict)
    cautions: list[str] = field(default_factory=list)
    checked: tuple[str, ...] = ()


def judge(node: Mapping[str, Any], label: Mapping[str, Any], play: str, *, passes: bool) -> Judgement:
    """`play` is verify, site, upgrade or migrate. `passes` says that no other link is broken.

    An upgrade has its own note and cordon, and site.yml clears them from a node that passes. An upgrade or a
    migration would be undone by a failure, which would fix none of this.
    """
    if not (state := node.get("pending")):
        return Judgement()
    result = Judgement(chain.at("maintenance", pending.driver_problems(state)), checked=chain.PENDING)
    boot = [] if play in ("upgrade", "migrate") else pending.boot_problems(state)
    result.found.update(chain.at("boot", boot))
    if state["bare_kernels"] and not boot:
        result.cautions.append(f"kernel {state['bare_kernels'][-1]} may boot next, with no driver")
    leftovers = [*pending.upgrade_problems(state), *label.get("left_drained", ())]
    if play == "verify" or (play == "site" and (result.found or not passes)):
        result.found.update(chain.at("maintenance", leftovers))
    elif play == "migrate" and leftovers:
        result.cautions.append("an earlier run's maintenance is unfinished")
    return result
