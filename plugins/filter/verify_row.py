from __future__ import annotations

DOCUMENTATION = r"""
name: verify_row
short_description: One host's verification result (internal)
description:
  - Joins the results of the verify role's tasks. Its arguments may change in any release.
author: The gpunode.k8s maintainers
options:
  _input:
    description: The host's inventory name.
    type: str
    required: true
"""

EXAMPLES = r"""
row: "{{ inventory_hostname | gpunode.k8s.verify_row(facts, node, label, runtime, cluster, false) }}"
"""

RETURN = r"""
_value:
  description: The cells of the host's row, and its problems.
  type: dict
"""

from typing import Any

from ..plugin_utils.lifecycle.verify import report


class FilterModule:
    def filters(self) -> dict[str, Any]:
        return {"verify_row": report.row}
