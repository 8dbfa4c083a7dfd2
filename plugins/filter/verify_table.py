from __future__ import annotations

DOCUMENTATION = r"""
name: verify_table
short_description: The verification table (internal)
description:
  - Lays out the rows of all hosts in columns. Its arguments may change in any release.
author: The gpunode.k8s maintainers
options:
  _input:
    description: The hosts' inventory names.
    type: list
    elements: str
    required: true
"""

EXAMPLES = r"""
lines: "{{ ansible_play_hosts_all | gpunode.k8s.verify_table(rows) }}"
"""

RETURN = r"""
_value:
  description: The lines of the table.
  type: list
  elements: str
"""

from typing import Any

from ..plugin_utils.lifecycle.verify import report


class FilterModule:
    def filters(self) -> dict[str, Any]:
        return {"verify_table": report.table}
