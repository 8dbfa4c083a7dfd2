from __future__ import annotations

DOCUMENTATION = r"""
name: upgrade_batches
short_description: The sizes of an upgrade's batches (internal)
description:
  - Cuts C(upgrade_batches) down to C(gpunode_max_unavailable). Its arguments may change in any release.
author: The gpunode.k8s maintainers
options:
  _input:
    description: The hosts to upgrade, in order.
    type: list
    elements: str
    required: true
"""

EXAMPLES = r"""
serial: "{{ groups.gpunode_upgrading | gpunode.k8s.upgrade_batches(hostvars) }}"
"""

RETURN = r"""
_value:
  description: How many hosts each batch has.
  type: list
  elements: int
"""

from collections.abc import Mapping, Sequence
from typing import Any

from ..plugin_utils.kube.disruption import limit


def upgrade_batches(
    hosts: Sequence[str], hostvars: Mapping[str, Any], play_hosts: Sequence[str] | None = None
) -> list[int]:
    """With `play_hosts`, a play has made its own batches, and only the limit splits this one further."""
    found = (hostvars[host].get("__upgrade_plan") or {} for host in hosts)
    plans = [plan for plan in found if plan.get("drains" if play_hosts else "changes")]
    if not plans:
        return [1]
    return limit.batches(plans, ["100%"] if play_hosts else plans[0]["batches"], len(play_hosts or hosts))


class FilterModule:
    def filters(self) -> dict[str, Any]:
        return {"upgrade_batches": upgrade_batches}
